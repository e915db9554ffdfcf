"""What runs on the host beside the containers: the supervisor's process, its service, and its alerts."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
