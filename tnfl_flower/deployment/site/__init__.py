"""A deployed site: its directory, policy middleware and node."""
