"""Site-side handlers of the protocol's operations."""
