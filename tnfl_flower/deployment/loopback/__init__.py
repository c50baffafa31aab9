"""`tnfl rehearse`: a complete deployment on the loopback interface."""
