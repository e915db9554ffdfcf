"""Import this in a process that forks commands. It does once what each of them would have to do."""

import gc
import pkgutil
from importlib import import_module

from pydantic import BaseModel

from orchestrator import cli

_LIBRARIES = ("docker", "dotenv", "psutil", "ruamel.yaml", "tomli_w", "tomlkit", "tzlocal", "pytest")
_COMMANDS = (module.name for module in pkgutil.iter_modules(cli.__path__, f"{cli.__name__}."))


def _build_models(base):
    """Ours put that off until their first use, which is a third of a short command's time."""
    for model in base.__subclasses__():
        if model.__module__.startswith("orchestrator."):
            model.model_rebuild(raise_errors=False)
        _build_models(model)


for name in (*_LIBRARIES, *_COMMANDS, "fake.command"):
    import_module(name)
_build_models(BaseModel)
gc.freeze()  # a collection in a fork would touch every page, and so copy it
