"""`tnfl explain`: feature influence and interactions."""
