"""Brings a run's patches into the user's folder or onto a branch. Start with `land`."""
