"""Snapshots of a profile: their format, and how they are taken, found, verified and pruned."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
