from .build import agent_image as agent_image, build_image as build_image
from .cache import ImageCache as ImageCache
from .listing import list_cache as list_cache, list_images as list_images
from .programs import (
    agent_command as agent_command,
    probe_command as probe_command,
    python_command as python_command,
)
from .recipe import Recipe as Recipe
