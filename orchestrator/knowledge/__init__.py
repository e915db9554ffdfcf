"""What a profile knows: its memory, its skills, and the vault that it reads."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
