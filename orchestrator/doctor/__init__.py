"""The checks of `doctor` and `image check`, and the repairs of `doctor --fix`.

To add a check to `doctor`, see checks.py.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
