"""Metrics, intervals and meta-analysis computed from site-level statistics."""
