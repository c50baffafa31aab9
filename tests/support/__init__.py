"""Builders, fakes and scripts that tests share."""
