"""The host's side of the relay, a container that holds the model keys, counts calls and enforces budgets.

Its server is images/relay. That also runs ledger, budgets, prices and proxies, so those four modules import
nothing else of ours.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
