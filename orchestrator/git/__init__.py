"""Runs the host's git, and reads files and patches as git does."""
