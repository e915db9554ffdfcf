"""Profiles as folders in a store, and the claims that keep them apart."""
