"""Federated feature statistics, feature selection and scaling."""
