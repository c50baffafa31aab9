"""`tnfl compare`, `sweep` and `dann`: experiments on locally held data."""
