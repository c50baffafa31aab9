"""Deployment across machines: signed plans, the node of a site, and the coordinator."""
