"""The disclosure policy and the mechanisms that enforce it."""
