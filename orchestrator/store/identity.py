"""A profile's stable id, and the lookup of the profile that an old run or snapshot refers to.

The id is the moment of creation, which format-1 profiles, snapshots and spend records already hold.
identity.json keeps it out of the way of edits to profile.toml, together with the former names.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import AwareDatetime, Field

from orchestrator.errors import HermesError
from orchestrator.files.atomic import write_file
from orchestrator.files.schema import Model, load_json, parse_toml
from orchestrator.files.text import read_text
from orchestrator.store.profile import CONFIG_FILE, Profile

FILE = "identity.json"
ProfileId = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.-]{0,63}$")]
_CREATED_LINE = re.compile(r"^[ \t]*created[ \t]*=[^\r\n]*", re.MULTILINE)


class FormerName(Model):
    name: str
    until: AwareDatetime


class Identity(Model):
    """identity.json: a profile's id and its former names."""

    format: int = 1
    id: ProfileId | None = None
    """None for a format-1 profile whose profile.toml does not say when it was created."""
    former_names: tuple[FormerName, ...] = ()
    """Oldest first."""

    def renamed_from(self, name: str) -> Self:
        """Add a former name. It becomes the id if there is none, since spend was counted under it."""
        former = FormerName(name=name, until=datetime.now(UTC))
        return self.model_copy(update={"id": self.id or name, "former_names": (*self.former_names, former)})

    def text(self) -> str:
        return self.model_dump_json(indent=1)


def id_for(created: datetime | None) -> str | None:
    """Return the id of a profile that was created at that time."""
    return f"{created.timestamp():.6f}" if created else None


def creation_time(config_text: str) -> datetime | None:
    """Read `created` from a profile.toml. Only that line is parsed, so a mistake in another is harmless."""
    with suppress(HermesError):
        if line := _CREATED_LINE.search(config_text):
            created = parse_toml(line[0], Path(CONFIG_FILE))["created"]
            return created.astimezone(UTC) if isinstance(created, datetime) else None
    return None


def identity_of(profile: Profile) -> Identity:
    """Read a profile's identity.json, or derive its identity from profile.toml if it has none."""
    if (path := profile.folder / FILE).exists():
        return load_json(Identity, path, f"Remove it. The id is then read from {CONFIG_FILE}.")
    return Identity(id=id_for(_created(profile)))


def id_of(profile: Profile) -> str:
    """Return a profile's id. An old profile that has none goes by its name."""
    return identity_of(profile).id or profile.name


def save_id(folder: Path, profile_id: str | None) -> None:
    """Write a new identity.json, with no former names."""
    write_file(folder / FILE, Identity(id=profile_id).text())


class ProfileIndex:
    """Finds profiles by id, or by the name that they had at some time."""

    def __init__(self, profiles: Iterable[Profile]) -> None:
        self._identities: dict[Profile, Identity] = {}
        self._by_id: defaultdict[str, list[Profile]] = defaultdict(list)
        self._by_name: defaultdict[str, list[Profile]] = defaultdict(list)
        for profile in profiles:
            try:
                identity = identity_of(profile)
            except HermesError:  # one damaged file must not hide the other profiles
                identity = Identity(id=id_for(_created(profile)))
            self._identities[profile] = identity
            self._by_id[identity.id or profile.name].append(profile)
            for name in {profile.name, *(former.name for former in identity.former_names)}:
                self._by_name[name].append(profile)

    def name_of(self, profile_id: str) -> str | None:
        """Return the present name of the profile with this id, if there is one."""
        return next((profile.name for profile in self._by_id.get(profile_id, ())), None)

    def find(self, profile_id: str | None, name: str, when: datetime) -> Profile | None:
        """Find the profile with this id, or else the one that had `name` at `when`.

        The name counts only if `profile_id` is None or that profile has no id.
        """
        if same := self._by_id.get(profile_id or ""):
            # A folder that was copied by hand has its original's id.
            return next((profile for profile in same if profile.name == name), same[0])
        for profile in self._by_name.get(name, ()):
            is_another = profile_id and self._identities[profile].id
            if not is_another and self._name_at(profile, when) == name:
                return profile
        return None

    def _name_at(self, profile: Profile, when: datetime) -> str | None:
        if (created := _created(profile)) and when < created.replace(microsecond=0):  # run ids hold seconds
            return None
        former_names = self._identities[profile].former_names
        return next((former.name for former in former_names if when < former.until), profile.name)


def _created(profile: Profile) -> datetime | None:
    with suppress(HermesError, OSError):
        return creation_time(read_text(profile.folder / CONFIG_FILE))
    return None
