"""Checks and reads SQLite databases that an agent wrote. Only `leave_wal` changes their files."""

import logging
import os
import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from orchestrator.errors import InvalidFile
from orchestrator.files.untrusted import Entry

log = logging.getLogger(__name__)

_HEADER = b"SQLite format 3\0"
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_WAL_VERSION_OFFSET = 18
_SMALLEST_PAGE = 512
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_database(entry: Entry) -> bool:
    if not entry.is_file or entry.stat.st_size < _SMALLEST_PAGE:
        return False
    with entry.open() as file:
        # The agent's own database counts even when the damage is to its header.
        return file.read(len(_HEADER)) == _HEADER or entry.path.rpartition("/")[2] == "state.db"


def find_damage(folder: Path, name: str, scratch: Path) -> str | None:
    """Check a database with its WAL or journal applied, as the agent would see it, and describe the damage.

    Return None if it is sound, and also, with a warning, if it cannot be checked here.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as private:
        try:
            with closing(sqlite3.connect(_isolated_uri(folder / name, Path(private, "db")), uri=True)) as db:
                db.text_factory = lambda raw: raw.decode(errors="replace")
                db.execute("pragma trusted_schema = off")
                (verdict,) = db.execute("pragma integrity_check(1)").fetchone()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _CORRUPT:
                return str(error)[:200]
            # Such as a collation or an extension that only its own program has.
            log.warning("%s could not be checked here: %s", name, error)
            return None
    return None if verdict == "ok" else " ".join(verdict.split())[:200]


def read_value(database: Path, query: str, scratch: Path) -> object:
    """Return a query's first value, with the database's WAL applied. None if it gives no row, or fails."""
    with tempfile.TemporaryDirectory(dir=scratch) as private, suppress(sqlite3.Error, OSError):
        has_wal = _has_content(Path(f"{database}-wal"))
        uri = _isolated_uri(database, Path(private, "db")) if has_wal else f"{database.as_uri()}?immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            db.execute("pragma trusted_schema = off")
            return (db.execute(query).fetchone() or [None])[0]
    return None


def uses_wal(entry: Entry) -> bool:
    if not entry.is_file:
        return False
    with entry.open() as file:
        header = file.read(_WAL_VERSION_OFFSET + 1)
    return header.startswith(_HEADER) and header[_WAL_VERSION_OFFSET:] == b"\x02"


def leave_wal(database: Path) -> None:
    """Move a database from WAL mode to the rollback journal. Nothing else may have it open."""
    companions = [Path(f"{database}{suffix}") for suffix in ("-wal", "-shm")]
    # SQLite would act on a planted journal, which can name any file of ours for deletion.
    has_link = any(os.path.lexists(one) and not stat.S_ISREG(one.lstat().st_mode) for one in companions)
    if has_link or os.path.lexists(f"{database}-journal"):
        raise InvalidFile(f"{database} has a stray file beside it", fix="Remove its -journal, or the link.")
    try:
        with closing(sqlite3.connect(database)) as db:
            db.execute("pragma trusted_schema = off")
            db.execute("pragma journal_mode = delete")
    except sqlite3.Error as error:
        raise InvalidFile(f"{database} cannot be converted: {error}", fix="Restore a snapshot.") from None


def _isolated_uri(database: Path, private: Path) -> str:
    """Return a URI at which SQLite meets no link and can write to none of the original files."""
    wal, journal = (Path(f"{database}{suffix}") for suffix in ("-wal", "-journal"))
    if _has_content(journal) and not _names_another_file(journal):
        shutil.copyfile(database, private)
        shutil.copyfile(journal, f"{private}-journal")
        return private.as_uri()
    if _has_content(wal):
        for source, target in ((database, private), (wal, Path(f"{private}-wal"))):
            try:
                target.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, target)
        return f"{private.as_uri()}?mode=ro"
    return f"{database.as_uri()}?immutable=1"


def _has_content(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_symlink() and path.is_file() and path.stat().st_size > 0


def _names_another_file(journal: Path) -> bool:
    """Tell whether a journal ends in the path of a super-journal, which SQLite would delete."""
    with journal.open("rb") as file:
        file.seek(max(journal.stat().st_size - len(_JOURNAL_MAGIC), 0))
        return file.read() == _JOURNAL_MAGIC
