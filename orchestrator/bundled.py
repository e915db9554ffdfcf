"""Finds the folders that sit beside the package in a checkout and inside it in a wheel."""

from pathlib import Path

PACKAGE = Path(__file__).parent
_ROOT = PACKAGE.parent if (PACKAGE.parent / "profile_templates").is_dir() else PACKAGE / "_bundled"

IMAGES = _ROOT / "images"
TEMPLATES = _ROOT / "profile_templates"
