"""Templates: folders with any of SOUL.md, config.yaml, env (or .env), description.txt, skills/ and cron/."""

from dataclasses import replace
from pathlib import Path

from orchestrator.agent.home import Home
from orchestrator.bundled import TEMPLATES
from orchestrator.errors import HermesError, did_you_mean
from orchestrator.files.text import as_typed

_ENV_NAMES = (".env", "env", "dot.env")
_MARKS = ("SOUL.md", "config.yaml", *_ENV_NAMES)


def template_names() -> list[str]:
    return sorted(folder.name for folder in TEMPLATES.iterdir() if _is_template(folder))


def load_template(name_or_folder: str) -> Home:
    bundled = name_or_folder in template_names()
    folder = TEMPLATES / name_or_folder if bundled else as_typed(name_or_folder)
    if not _is_template(folder):
        raise HermesError(
            f"there is no template {name_or_folder!r}",
            fix=f"{did_you_mean(name_or_folder, template_names())}Choose from {', '.join(template_names())}, "
            "or name a folder that holds a SOUL.md or a config.yaml.",
        )
    home = Home.load(folder, follow_links=True)
    return replace(home, env_text=next(filter(None, map(home.read, _ENV_NAMES)), "")).checked()


def _is_template(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS)
