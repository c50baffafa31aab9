"""The only package that uses Flower's private APIs."""
