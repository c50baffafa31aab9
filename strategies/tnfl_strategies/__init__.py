"""Coordinator-side logic. It has no access to sample data."""
