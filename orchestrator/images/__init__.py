"""Agent images and the helper image: how one is named, built or pulled, and what it holds."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
