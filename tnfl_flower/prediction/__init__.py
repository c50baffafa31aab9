"""`tnfl predict`: applying a clock to a new cohort."""
