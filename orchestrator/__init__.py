"""Isolated Hermes Agent profiles in containers."""
