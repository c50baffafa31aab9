"""Analyses of a trained clock."""
