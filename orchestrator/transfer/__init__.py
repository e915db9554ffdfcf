"""The steps that move a profile's data in, out and back: adopt, import, export and restore."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
