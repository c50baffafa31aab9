"""`tnfl associate`: age acceleration against an outcome."""
