"""Tells which of a project's files are secrets, and so stay out of a task's copy unless the task names them.

A file is one if it holds a credential, or if git stores it encrypted. A name such as `.env` decides alone
only for a file that git does not track. For a tracked one, it makes the look at the content stricter.
"""

import fnmatch
import io
import json
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dotenv.parser import parse_stream

from orchestrator.agent import secrets
from orchestrator.agent.secrets import Place, is_dummy, is_generated, keys_in, secrets_in, secrets_in_text
from orchestrator.errors import HermesError
from orchestrator.runs.inputs.checkout import Checkout

READ_BYTES = 64 * 1024
"""How much of the start of each file is looked at."""
NO_DOWNLOAD = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
"""With these, git fails where a partial clone lacks an object. An old git knows only the second."""
ENCRYPTING = re.compile(r"crypt|sops|secret|vault|gpg|openssl|\br?age(?:nix)?\b", re.I)
"""Matches the name or the command of a filter that is known to encrypt."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


_KEY_FILE = _any_of(
    "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*",
    ".pgpass", ".vault-token",
)  # fmt: skip
_CREDENTIALS_FILE = _any_of(
    ".env", ".env.*", "*.env", ".envrc", "*.tfstate", "*.tfstate.backup",
    ".netrc", ".npmrc", ".pypirc", ".git-credentials", "credentials.json",
)  # fmt: skip
_SECRET_FOLDER = re.compile(r"(?:^|/)\.(?:ssh|aws|gnupg|kube|hermes)/")
_EXAMPLES = (".env.example", ".env.sample", ".env.template", ".env.dist")
_SETTINGS_FILE = re.compile(r"\.?[^.]*|.*\.(?:ini|cfg|cnf|conf|toml|ya?ml|json|properties|tfvars)")
_TEST_FOLDER = re.compile(r"(?:^|/)_*(?:tests?|spec|testdata|fixtures|examples?|docs?)_*/")

_PUBLIC = re.compile(
    r"-----BEGIN ([A-Z0-9 ]*(?:CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL)[A-Z ]*)-----.*?(?:-----END \1-----|\Z)"
    r"|(?:ssh-(?:rsa|dss|ed25519)|ecdsa-sha2-\w+) AAAA[^\n]*|^#[^\n]*",
    re.S | re.M,
)
_POINTER_FILTERS = ("lfs", "annex", "fat", "media")


class Filtered(NamedTuple):
    """A file that a filter rewrites when git checks it out."""

    stored: bytes | None
    """The start of what git holds for it. None if that is unknown, or if the filter is known to encrypt."""

    def is_decrypted(self, content: bytes) -> bool:
        """Tell whether the filter decrypted this content. One that only edits it keeps most of its words."""
        if self.stored is None:
            return True
        before, after = (set(re.findall(rb"\w+", text[:READ_BYTES])) for text in (self.stored, content))
        return self.stored != content[:READ_BYTES] and 2 * len(before & after) <= len(before)


def secrets_among(checkout: Checkout, files: Mapping[str, bytes]) -> set[str]:
    """Return those of these tracked files that a task's copy must lack.

    Paths are from the checkout's root, and contents are as checked out. The files need not be on disk.
    """
    attributes = {path: text for path, text in files.items() if Path(path).name == ".gitattributes"}
    filtered = filtered_files(checkout, files, attributes)
    return {
        path
        for path, content in files.items()
        if is_secret_file(path, content, is_tracked=True, filtered=filtered.get(path))
    }


def is_secret_file(path: str, content: bytes, *, is_tracked: bool, filtered: Filtered | None = None) -> bool:
    """Tell whether a file is a secret. The first READ_BYTES of its content are enough."""
    if filtered and filtered.is_decrypted(content):
        return True
    name, start = path.rpartition("/")[2], content[:READ_BYTES]
    text = _text_of(start)
    is_binary = "\0" in text
    if not is_binary and any(keys_in(text)):
        return True
    if _KEY_FILE.match(name):
        if "-----BEGIN CERTIFICATE" in text and "PRIVATE" not in text:  # tools print its details beside it
            return False
        rest = _PUBLIC.sub("", text).strip()
        return (is_binary or _may_be_key(rest)) if is_tracked else bool(rest or not text)
    if _is_for_credentials(path):
        is_unread = is_binary or len(start) == READ_BYTES
        return not is_tracked or is_unread or _may_hold_credential(_PUBLIC.sub(_comment_only, text))
    is_sample = is_tracked and _TEST_FOLDER.search(path)
    return not (is_binary or is_sample) and bool(_SETTINGS_FILE.fullmatch(name)) and _sets_credential(text)


def secrets_in_file(path: str, content: bytes) -> Iterator[str]:
    """Yield the secrets in a file that a task was given, so that they can be sought in what it returns."""
    name, text = path.rpartition("/")[2], _text_of(content)
    if "\0" in text:
        return
    yield from keys_in(text)
    words = text.split()
    if name == ".pgpass":
        yield from secrets_in(re.findall(r"^(?:[^:#\n]*:){4}(.*)", text, re.M), name="password")
    elif len(words) == 1 and (_KEY_FILE.match(name) or secrets.SECRET_NAME.search(Path(name).stem)):
        yield from secrets_in(words, name="password")
    if _is_for_credentials(path):
        text = _PUBLIC.sub(_comment_only, text)
        yield from secrets_in_text(text, Place.CREDENTIALS)
        for setting in parse_stream(io.StringIO(text)):  # which knows escapes, and values of several lines
            yield from secrets_in(setting.value, name=setting.key or "")
    elif _SETTINGS_FILE.fullmatch(name) or name.endswith((".xml", ".txt")):
        yield from secrets_in_text(text, Place.DATA)
    else:
        yield from filter(is_generated, secrets_in_text(text, Place.DATA))


def is_secret_folder(path: str, *, is_tracked: bool) -> bool:
    """Tell whether a folder, given with a final slash, is a secret as a whole."""
    return not is_tracked and bool(_SECRET_FOLDER.search(path))


def filtered_files(
    checkout: Checkout, paths: Collection[str], attributes: Mapping[str, bytes] | None = None
) -> dict[str, Filtered]:
    """Return those of the paths that a filter may have decrypted. No filter runs, and nothing is downloaded.

    `attributes` are .gitattributes files that count besides those on disk.
    """
    if not paths or not (commands := _smudge_commands(checkout)):
        return {}
    filters = dict(_filters_of(checkout, paths, checkout.root, commands))
    if attributes:
        with tempfile.TemporaryDirectory() as scratch:
            for path, text in attributes.items():
                Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, path).write_bytes(text)
            filters.update(_filters_of(checkout, paths, Path(scratch), commands))
    unknown = [path for path, name in filters.items() if not ENCRYPTING.search(f"{name} {commands[name]}")]
    stored = _stored(checkout, unknown)
    return {path: Filtered(stored.get(path)) for path in filters}


def _text_of(content: bytes) -> str:
    return re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content), "replace"))


def _is_for_credentials(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool((_CREDENTIALS_FILE.match(name) and name not in _EXAMPLES) or _SECRET_FOLDER.search(path))


def _may_be_key(text: str) -> bool:
    """Tell whether a key file holds more than prose or a dummy."""
    bare = re.findall(r"^\S{6,}$", text, re.M)
    return is_generated(text) or not all(map(is_dummy, bare))


def _comment_only(public: re.Match[str]) -> str:
    """Drop a public key, and keep a comment, where an old credential is often left."""
    return public[0] if public[0].startswith("#") else ""


def _may_hold_credential(text: str) -> bool:
    """Tell whether a file that is meant for credentials has a value that is neither plain nor a dummy."""
    return is_generated(text) or not all(map(is_dummy, secrets_in_text(text, Place.SETTINGS)))


def _sets_credential(text: str) -> bool:
    """Tell whether any other settings give a credential a value that was plainly generated."""
    return any(map(is_generated, secrets_in_text(text, Place.DATA)))


def _smudge_commands(checkout: Checkout) -> dict[str, str]:
    """Return, by name, the filters that rewrite files on checkout, without those that fetch large files."""
    rows = (row.partition("\n") for row in os.fsdecode(checkout.git("config", "--list", "-z")).split("\0"))
    return {
        found[1]: command
        for key, _, command in rows
        if (found := re.fullmatch(r"filter\.(.+)\.(?:smudge|process)", key))
        and found[1] not in _POINTER_FILTERS
        and command.strip() not in ("", "cat")
    }


def _filters_of(
    checkout: Checkout, paths: Collection[str], work_tree: Path, names: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield each path that has one of the named filters, with that name.

    Git gets no index, through which it would download the .gitattributes that a sparse clone lacks.
    """
    git_dir = os.fsdecode(checkout.git("rev-parse", "--absolute-git-dir")[:-1])
    env = {"GIT_DIR": git_dir, "GIT_WORK_TREE": str(work_tree), "GIT_INDEX_FILE": f"{git_dir}/no-index"}
    wanted = b"".join(os.fsencode(path) + b"\0" for path in paths)
    answer = checkout.git(
        "-C", str(work_tree), "check-attr", "-z", "--stdin", "filter", stdin=wanted, env=env
    )
    fields = os.fsdecode(answer).split("\0")[:-1]
    return ((path, name) for path, name in zip(fields[::3], fields[2::3], strict=True) if name in names)


def _stored(checkout: Checkout, paths: Collection[str]) -> dict[str, bytes]:
    """Return the start of what the index holds for each path, where that can be read."""
    found, asked = {}, [path for path in paths if "\n" not in path]
    wanted = b"".join(b":0:%s\n" % os.fsencode(path) for path in asked)
    with suppress(HermesError):
        answer = io.BytesIO(
            checkout.git("cat-file", "--batch", stdin=wanted, env=NO_DOWNLOAD) if asked else b""
        )
        for path in asked:
            if (size := answer.readline().split()[-1]).isdigit():
                found[path] = answer.read(int(size) + 1)[:-1][:READ_BYTES]
    return found
