"""File readers and their registry."""
