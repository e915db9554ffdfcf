"""Runs a task's `setup` on the project in /workspace, and gathers what it did for an image to keep.

That image outlives the source, so it gets none of it: only what the command added to the system, and in
/opt/workspace what it added to the project. Each container's own /workspace starts from the latter.

    /host/added/    the new and changed files of the system
    /host/removed   the paths that are gone

The host reads the lines that start with MARK, each a kind and a text that is quoted as in a URL:

    begin        the command's output follows, up to `done` or `failed`
    read         a file of the project that the result may be made from
    copied       a Python project that stays installed as a copy
"""

import ctypes
import io
import json
import mmap
import os
import re
import shutil
import stat
import struct
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

MARK = "@hermesctl "
_HOST, _WORKSPACE, _VENV = Path("/host"), Path("/workspace"), Path("/opt/project")
_KEPT = Path("/opt/workspace")
# No container sees the first four. The rest are downloads and logs, which may name a login.
_NOT_KEPT = ("/host", "/workspace", "/scratch", "/tmp", "/root/.npm", "/root/.cache/pip", "/root/.cache/uv")
_IN_OPEN, _EVENT, _LAST_OPENED = 0x20, struct.Struct("iIII"), _HOST / "ended"
_PROSE = re.compile(r"(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE(S|LOG)|HISTORY)\b|\.gitignore$")


def main() -> None:
    os.dup2(1, 2)
    before = _system()
    _WORKSPACE.mkdir(exist_ok=True)
    of_the_image = {(path, found.st_ctime_ns) for path, found in _walk(str(_WORKSPACE))}
    _tell("begin")
    _run("tar", "--extract", f"--file={_HOST}/workspace.tar")
    present = _walk(str(_WORKSPACE))
    given = {Path(path): found for path, found in present if (path, found.st_ctime_ns) not in of_the_image}
    files = {path for path, found in given.items() if stat.S_ISREG(found.st_mode)}
    opened = _Opened({path.parent for path in files})
    # A plain `pip install` goes to a virtual environment that the agent's login shell finds too.
    _run("python3", "-m", "venv", "--system-site-packages", str(_VENV))
    Path("/etc/profile.d/project.sh").write_text(f'PATH="{_VENV}/bin:$PATH"\n')
    _run("bash", "-e", f"{_HOST}/setup.sh")
    read = {path for path in opened.among(files) if not _PROSE.match(path.name)}
    read -= _link_python_projects(files)
    _keep_additions(given)
    _gather(before, _system())
    _tell("done")
    for path in sorted(read):
        _tell("read", str(path.relative_to(_WORKSPACE)))


def _tell(kind: str, text: str = "") -> None:
    sys.stdout.write(f"\n{MARK}{kind} {quote(os.fsencode(text))}\n")


def _run(*command: str, may_fail: bool = False) -> bool:
    env = {**os.environ, "HOME": "/root", "PATH": f"{_VENV}/bin:{os.environ['PATH']}"}
    env |= {"PIP_CONFIG_FILE": f"{_HOST}/pip.conf", "PIP_NO_CACHE_DIR": "1"}
    if (bundle := _HOST / "cert.pem").exists():
        env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(bundle))
    code = subprocess.run(command, cwd=_WORKSPACE, env=env).returncode
    if code and not may_fail:
        _fail(f"It exited with code {code}.")
    return not code


def _fail(why: str) -> None:
    sys.stdout.write(f"\n{why}")
    _tell("failed")
    sys.exit(1)


def _walk(folder: str, but: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all below a folder, each folder before its content. No link is followed."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.path not in but:
                yield entry.path, entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    yield from _walk(entry.path, but)


def _system() -> dict[str, os.stat_result]:
    mounts = (line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines())
    return dict(_walk("/", {*mounts, *_NOT_KEPT}))


class _Opened:
    """Notes which files in some folders are opened. Access times would not tell on a `noatime` disk."""

    def __init__(self, folders: set[Path]) -> None:
        libc = ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_CLOEXEC)
        self._folders = {
            libc.inotify_add_watch(self._events, bytes(folder), _IN_OPEN): folder
            for folder in {*folders, _HOST}
        }
        self._paths: set[Path] = set()
        self._is_complete = -1 not in self._folders
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def among(self, files: set[Path]) -> set[Path]:
        """Stop, and return those that were opened or moved away. If the kernel lost count, that is all."""
        _LAST_OPENED.touch()
        self._reader.join()
        return {one for one in files if not self._is_complete or one in self._paths or not one.exists()}

    def _read(self) -> None:
        while self._is_complete and _LAST_OPENED not in self._paths:
            events = io.BytesIO(os.read(self._events, 2**20))
            while head := events.read(_EVENT.size):
                watch, _, _, length = _EVENT.unpack(head)
                name = os.fsdecode(events.read(length).rstrip(b"\0"))
                if watch in self._folders:
                    self._paths.add(self._folders[watch] / name)
                else:  # the queue has overflowed
                    self._is_complete = False


def _link_python_projects(files: set[Path]) -> set[Path]:
    """Make each installed copy of the project an editable install. Return the files that are so linked."""
    linked, copied = set[Path](), set[Path]()
    for path in [*_system(), *dict(_walk(str(_WORKSPACE)))]:
        if not path.endswith(".dist-info/direct_url.json"):
            continue
        info, origin = Path(path).parent, json.loads(Path(path).read_bytes())
        project = Path(unquote(origin["url"]).removeprefix("file://"), origin.get("subdirectory", ""))
        if files.isdisjoint((project / "pyproject.toml", project / "setup.py")):
            continue
        own = {file for file in files if file.is_relative_to(project)}
        packed = {Path(row.rsplit(",", 2)[0]).parts for row in (info / "RECORD").read_text().splitlines()}
        if origin.get("dir_info", {}).get("editable") or _make_editable(info, project):
            linked |= {file for file in own if file.suffix in (".py", ".pyi") or _ends_in(file, packed)}
        else:
            copied |= own
            _tell("copied", str(project.relative_to(_WORKSPACE)))
    return linked - copied


def _ends_in(path: Path, ends: set[tuple[str, ...]]) -> bool:
    return any(path.parts[start:] in ends for start in range(len(path.parts)))


def _make_editable(info: Path, project: Path) -> bool:
    """Compiled code is left alone, since some of its editable installs need their build tools to import."""
    python = info.parent.parent.parent.parent / "bin/python3"
    if not python.exists() or "Root-Is-Purelib: true" not in (info / "WHEEL").read_text():
        return False
    pip = f"{_VENV}/bin/python", "-m", "pip", "--python", str(python)
    if not _run(*pip, "install", "--quiet", "--no-deps", "--editable", str(project), may_fail=True):
        return False
    shutil.rmtree(project / "build/lib", ignore_errors=True)  # setuptools' own copy of the source
    for leftover in (*project.glob("build/bdist.*"), project / "build"):
        with suppress(OSError):
            leftover.rmdir()
    return True


def _keep_additions(given: dict[Path, os.stat_result]) -> None:
    """Move the workspace to where it is kept, without the files that were given and their bytecode."""
    for path in reversed(given):
        if path.parent.resolve() != path.parent:  # a link has taken its folder's place
            continue
        if path.is_symlink() or not path.is_dir():
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()
        else:
            shutil.rmtree(path / "__pycache__", ignore_errors=True)
            with suppress(OSError):
                path.rmdir()
    shutil.rmtree(_WORKSPACE / "__pycache__", ignore_errors=True)
    _run("chmod", "-R", "a+rX", ".")
    _run("mv", "--no-target-directory", str(_WORKSPACE), str(_KEPT))


def _gather(before: dict[str, os.stat_result], after: dict[str, os.stat_result]) -> None:
    def kind(found: os.stat_result) -> int:
        return stat.S_IFMT(found.st_mode)

    gone = {path for path in before if path not in after or kind(after[path]) != kind(before[path])}
    outermost = (path for path in gone if path.rpartition("/")[0] not in gone)
    (_HOST / "removed").write_bytes(b"".join(os.fsencode(path) + b"\0" for path in outermost))
    logins = [os.fsencode(login) for login in json.loads((_HOST / "logins.json").read_bytes())]
    (added := _HOST / "added").mkdir()

    def add_folder(path: str) -> None:
        if not (copy := Path(f"{added}{path}")).exists():
            add_folder(path.rpartition("/")[0])
            copy.mkdir()
            os.chown(copy, after[path].st_uid, after[path].st_gid)
            copy.chmod(after[path].st_mode)

    for path, now in after.items():
        if path in before and before[path].st_ctime_ns == now.st_ctime_ns:
            continue
        if kind(now) == stat.S_IFDIR:
            add_folder(path)
        elif kind(now) in (stat.S_IFREG, stat.S_IFLNK):
            if logins and kind(now) == stat.S_IFREG and now.st_size and _holds(path, logins):
                shown = path.replace(str(_KEPT), str(_WORKSPACE), 1)
                _fail(f"It left the login of your proxy or package index in {shown}. Have it delete that.")
            add_folder(path.rpartition("/")[0])
            os.link(path, f"{added}{path}", follow_symlinks=False)


def _holds(path: str, secrets: list[bytes]) -> bool:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return any(content.find(secret) >= 0 for secret in secrets)


if __name__ == "__main__":
    main()
