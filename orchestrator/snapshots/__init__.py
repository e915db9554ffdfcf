"""Profiles as files: snapshots, moving in and out, and upgrades that roll back."""
