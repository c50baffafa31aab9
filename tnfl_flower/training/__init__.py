"""`tnfl train`: the federated workflow and its result."""
