"""How full the agent's two memory files are, and what its external provider lacks."""

from dataclasses import dataclass

from orchestrator.agent import layout
from orchestrator.agent.home import Home
from orchestrator.agent.memory_identity import PROVIDERS, provider_of
from orchestrator.engines.protocol import EngineUnavailable
from orchestrator.errors import HermesError, command
from orchestrator.files import untrusted
from orchestrator.fleet.images import agent_version, extras_of
from orchestrator.fleet.images.recipe import recipe_named
from orchestrator.profiles.profile import Profile
from orchestrator.profiles.store import Store

ADVICE = "Move fixed rules to SOUL.md, which the agent does not compact."
_DELIMITER = "\n§\n"
# The setting that holds each file's cap, its default, and the size from which we advise at that default.
_FILES = {"MEMORY.md": ("memory_char_limit", 2200, 1800), "USER.md": ("user_char_limit", 1375, 1100)}


@dataclass(frozen=True)
class Gauge:
    file: str
    characters: int
    cap: int
    nearly_full: bool
    fault: str = ""
    """Why the file could not be counted."""

    def __str__(self) -> str:
        return self.fault or f"{self.file} holds {self.characters:,} of {self.cap:,} characters"


def count(text: str) -> int:
    """As the agent counts: code points of the trimmed, distinct entries and the delimiters between them."""
    entries = (entry.strip() for entry in text.replace("\r\n", "\n").replace("\r", "\n").split(_DELIMITER))
    return len(_DELIMITER.join(dict.fromkeys(filter(None, entries))))


def gauges(home: Home) -> list[Gauge]:
    return [_gauge(home, file) for file in _FILES]


def nudge_interval(home: Home) -> int:
    return _number(home, "nudge_interval", 10)


def image_gap(store: Store, profile: Profile) -> tuple[str, str] | None:
    """What the provider needs and the profile's image lacks, and how to get it."""
    provider, name = provider_of(profile.home), profile.record.image
    then = f"then: {command(f'profile set {profile.name} --image IMAGE')}"
    if provider == "byterover" and recipe_named(name):
        build = command("image build --base BASE")
        return (
            f"byterover needs the program brv, which {name} lacks",
            f"With a base that has it: {build}, {then}",
        )
    extra = PROVIDERS[provider].extra if provider in PROVIDERS else ""
    if not extra or (known := _contents(store, name)) is None or extra in known[1]:
        return None
    version, extras = known
    wanted = ",".join(sorted({*extras, extra} - set(layout.EXTRAS)) or [extra])
    pinned = "" if version == layout.VERSION else f" --agent-version {version}"
    return (
        f"{provider} needs the agent's extra '{extra}', which {name} lacks",
        f"Run: {command(f'image build --extras {wanted}{pinned}')}, {then}",
    )


def _contents(store: Store, name: str) -> tuple[str, tuple[str, ...]] | None:
    """An image's agent version and extras. None when it does not tell."""
    if recipe := recipe_named(name):
        return recipe.agent_version, recipe.extras
    try:
        image = store.engine.image(name)
    except EngineUnavailable:
        return None
    return (version, extras_of(image)) if image and (version := agent_version(image)) else None


def _gauge(home: Home, file: str) -> Gauge:
    setting, default_cap, advised = _FILES[file]
    cap = _number(home, setting, default_cap)
    try:
        characters = count((untrusted.read_bytes(home.folder, f"memories/{file}") or b"").decode())
    except UnicodeDecodeError:
        return Gauge(file, 0, cap, False, f"{home.folder / 'memories' / file} is not UTF-8 text")
    except HermesError as error:
        return Gauge(file, 0, cap, False, error.what)
    return Gauge(file, characters, cap, characters * default_cap >= advised * cap)


def _number(home: Home, setting: str, default: int) -> int:
    value = home.setting("memory", setting)
    return int(value) if value.isdecimal() else default
