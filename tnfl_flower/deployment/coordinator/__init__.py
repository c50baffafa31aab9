"""A deployed coordinator: its directory, grid and runner."""
