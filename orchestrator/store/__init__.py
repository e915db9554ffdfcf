"""The store: its folder, locks and transactions, and the files in it that are ours."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
