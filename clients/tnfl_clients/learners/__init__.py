"""Algorithms that update the model at each hop."""
