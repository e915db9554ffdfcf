from .build import agent_image as agent_image, build_image as build_image
from .listing import list_images as list_images
from .programs import (
    agent_command as agent_command,
    probe_command as probe_command,
    python_command as python_command,
)
from .recipe import Recipe as Recipe
