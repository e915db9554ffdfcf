"""Finds the folders that sit beside the package in a checkout and inside it in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE.parent if (_PACKAGE.parent / "profile_templates").is_dir() else _PACKAGE / "_bundled"

IMAGES = _ROOT / "images"
TEMPLATES = _ROOT / "profile_templates"
