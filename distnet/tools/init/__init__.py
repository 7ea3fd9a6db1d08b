"""Proposing a config that suits some data."""
