"""The Docker engine on this machine."""
