"""Errors, messages, operations and configuration shared by the coordinator and the sites."""
