"""`tnfl dann`: training and evaluation of the pooled DANN."""
