"""Opens an address in the user's browser."""

import os
import sys
import webbrowser


def open_in_browser(url: str) -> None:
    """Open the URL, but only on a desktop: elsewhere a text browser would take over the terminal."""
    if sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        webbrowser.open(url)
