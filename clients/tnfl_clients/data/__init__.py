"""Datasets: metadata, identifiers, splits and validation."""
