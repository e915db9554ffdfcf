"""Encrypts and decrypts snapshot files with age, through pyrage.

Only public keys are offered. They work on a stream, while pyrage takes a passphrase only with the whole
file in memory.
"""

import io
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import pyrage

from orchestrator.errors import HermesError, InvalidFile, NotFound, UsageError
from orchestrator.files.text import expand_user, read_text
from orchestrator.snapshots.snapshot import damaged
from orchestrator.store.store import Store

_MAGIC = b"age-encryption.org/"
_PASSPHRASE_HEADER = b"age-encryption.org/v1\n-> scrypt "
_ARMOR = b"-----BEGIN AGE ENCRYPTED FILE-----"
_HEAD_BYTES = 2 * 2**20
_GIVE_IDENTITY = (
    "Name the file with its secret key: --identity FILE, or age_identity_file under [snapshots] in "
    "settings.toml."
)


class KeyMissing(NotFound):
    """A file is encrypted, and nothing at hand could open it."""


@dataclass(frozen=True)
class Keys:
    """The age identity file that decrypts snapshots. It is read once, at first need, so it may be a pipe."""

    identity_file: Path | None = None

    def or_configured(self, store: Store) -> Self:
        """Return these keys, with the identity file of the settings if they name none."""
        if self.identity_file or not (written := store.settings.snapshots.age_identity_file):
            return self
        return replace(self, identity_file=store.root / expand_user(written))

    def decrypt(self, path: Path, target: BinaryIO) -> None:
        with path.open("rb") as source:
            if not self._decrypt_stream(source, target):
                raise damaged("it is damaged or cut short: its encrypted content fails its check")

    def head(self, path: Path) -> BinaryIO:
        """Decrypt the start of a file in memory. That proves the key, and holds the manifest."""
        with path.open("rb") as source:
            start = source.read(_HEAD_BYTES)
        if start.startswith((_PASSPHRASE_HEADER, _ARMOR)):
            raise InvalidFile(
                "it is encrypted with a passphrase, or as text",
                fix=f"Decrypt it first: age --decrypt -o PLAIN {shlex.quote(str(path))}",
            )
        self._decrypt_stream(io.BytesIO(start), plain := io.BytesIO())
        return io.BytesIO(plain.getvalue())

    def _decrypt_stream(self, source: BinaryIO, target: BinaryIO) -> bool:
        """Decrypt as far as the content is authentic, and tell whether all of it is."""
        identities = self._identities
        try:
            with _reporting_errors(target) as writer:
                pyrage.decrypt_io(source, writer, identities)
        except pyrage.DecryptError as error:
            if "No matching keys" not in str(error):
                raise damaged(f"it is damaged or cut short ({error})") from None
            what = f"it is encrypted to another key than the one in {self.identity_file}"
            raise HermesError(what, fix=_GIVE_IDENTITY) from None
        except OSError as error:
            if error.errno:
                raise
            return False  # pyrage's way to report content that is not authentic
        return True

    @cached_property
    def _identities(self) -> list[Any]:
        if not (path := self.identity_file) or not path.exists():
            lack = f"there is no {path}" if path else "no secret key was given"
            raise KeyMissing(f"it is encrypted, and {lack}", fix=_GIVE_IDENTITY)
        if path.is_file() and is_encrypted(path):
            fix = f"Let age open it: --identity <(age --decrypt {shlex.quote(str(path))})"
            raise KeyMissing(f"it is encrypted, and so is the key in {path}", fix=fix)
        return _parse_identities(read_text(path), path)


NO_KEYS = Keys()


def choose_recipients(store: Store, asked: Sequence[str] = ()) -> Sequence[str]:
    """Return the public keys that were asked for, or else the settings'. A bad one is refused at once."""
    if asked:
        return check_recipients(asked)
    try:
        return check_recipients(store.settings.snapshots.age_recipients)
    except UsageError as error:
        what = f"in age_recipients of {store.settings_file}, {error.what}"
        raise InvalidFile(what, fix=error.fix) from None


def check_recipients(recipients: Sequence[str]) -> Sequence[str]:
    for number, key in enumerate(recipients, 1):
        try:
            _recipient(key)
        except pyrage.RecipientError:
            if kind := re.match(r"age1([a-z]{2,20})1", key.strip()):
                raise _unsupported(f"recipient {number}", kind[1]) from None
            # It is not shown, since a secret key is what people paste by mistake.
            raise UsageError(
                f"recipient {number} is not a public key that starts with age1 or ssh-",
                fix="Print an identity file's public key with: age-keygen -y FILE",
            ) from None
    return recipients


def encrypt(plain: BinaryIO, target: BinaryIO, recipients: Sequence[str]) -> None:
    with _reporting_errors(target) as writer:
        pyrage.encrypt_io(plain, writer, [_recipient(key) for key in recipients])


def is_encrypted(path: Path) -> bool:
    with path.open("rb") as file:
        return file.peek().startswith((_MAGIC, _ARMOR))


def _unsupported(subject: str, kind: str) -> UsageError:
    what = "a post-quantum key of age" if kind == "pq" else f"a key of age's {kind} plugin"
    return UsageError(
        f"{subject} is {what}, which our library for age cannot use",
        fix="Use an SSH key, or a key from plain `age-keygen`.",
    )


def _recipient(key: str) -> Any:
    return (pyrage.ssh if key.startswith("ssh-") else pyrage.x25519).Recipient.from_str(key.strip())


def _parse_identities(text: str, path: Path) -> list[Any]:
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]
    if kind := re.search(r"^AGE-(?:SECRET-KEY|PLUGIN)-([A-Z]{2,20})-1", text, re.M):
        raise _unsupported(str(path), kind[1].lower())
    with suppress(pyrage.IdentityError):
        if "PRIVATE KEY-----" in text:
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        if lines:
            return [pyrage.x25519.Identity.from_str(line) for line in lines]
    raise InvalidFile(
        f"{path} is not an identity file of age",
        "It must hold AGE-SECRET-KEY-1... lines and # comments, or an SSH key with no passphrase.",
        "Give the file that `age-keygen` wrote.",
    )


class _Writer:
    """A stream for pyrage to write to, which remembers why a write failed."""

    def __init__(self, target: BinaryIO) -> None:
        self._target = target
        self.error: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._target.write(data)
        except BaseException as error:
            self.error = error
            raise

    def flush(self) -> None:
        """Do nothing: whoever opened the target flushes it."""


@contextmanager
def _reporting_errors(target: BinaryIO) -> Iterator[_Writer]:
    """Raise a failed write's own error. pyrage rewords it, and ignores one in the last write."""
    writer = _Writer(target)
    try:
        yield writer
    except pyrage.EncryptError as error:
        if str(error).startswith("KeyboardInterrupt"):
            raise KeyboardInterrupt from None
        raise HermesError(f"age could not encrypt it: {error}", fix="Check the keys and the disk.") from None
    finally:
        if writer.error:
            raise writer.error
