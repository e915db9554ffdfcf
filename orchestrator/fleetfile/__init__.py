"""The fleet file: every profile in one TOML file, which is exported, compared and applied."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
