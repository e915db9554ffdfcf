"""What takes profiles, runs and the relay together: `up` and `down`, the keys, and the overview."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
