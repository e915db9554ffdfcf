"""Checks a copied SQLite database, and leaves its files as they are."""

import logging
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from orchestrator.files.untrusted import Entry

log = logging.getLogger(__name__)

_HEADER = b"SQLite format 3\0"
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_SMALLEST_PAGE = 512
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def is_database(entry: Entry) -> bool:
    if not entry.is_file or entry.stat.st_size < _SMALLEST_PAGE:
        return False
    with entry.open() as file:
        # The agent's own database counts even when the damage is to its header.
        return file.read(len(_HEADER)) == _HEADER or entry.path.rpartition("/")[2] == "state.db"


def fault_of(folder: Path, name: str, scratch: Path) -> str | None:
    """What is wrong with the database, once its log is applied as the agent's SQLite would apply it."""
    with tempfile.TemporaryDirectory(dir=scratch) as private:
        try:
            with closing(sqlite3.connect(_set_apart(folder / name, Path(private, "db")), uri=True)) as db:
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


def _set_apart(database: Path, private: Path) -> str:
    """An address at which SQLite meets no link and can write to none of the files."""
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
    """A journal may end in the path of a super-journal, which SQLite deletes after the rollback."""
    with journal.open("rb") as file:
        file.seek(max(journal.stat().st_size - len(_JOURNAL_MAGIC), 0))
        return file.read() == _JOURNAL_MAGIC
