from .patch import Line as Line
