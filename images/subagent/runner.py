"""The main process of a subagent's or a check's container. The host drives it over stdin and stdout.

It exits when its input ends, and the engine then removes the container. So nothing outlives the
run's worker, however that dies.

    unpack     a tar archive for `into` follows
    apply      a patch for the workspace follows
    chunk      a piece of the file that follows such a message, up to `end`
    commit     give the workspace a repository with one commit, unless it has one
    baseline   changes count from here, also those to the by-products in `asked_for`
    echo       answered with `ready`, once all before it is done
    recall     the conversation that the agent goes on with follows
    load       have the agent load its code, while the messages after this one are handled
    vet        answered with a `fault` if this check cannot start
    prepare    make the agent ready for its brief; answered with `ready`
    limit      from here, what is written to disk counts; answered with a `beat` each second, without which
               the host removes the container, and with a `fault` once it is too much
    work       give the agent its brief; answered with events, `outcome`, the patch in chunks, and `end`,
               which names what the patch lacks
    steer      pass a message to the working agent; answered with `steered` once its model gets it
    check      run a command; answered with `log` events, `outcome` and `end`
    stop       end the work early
    delete     delete the workspace; answered with `deleted`
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from images.subagent.disk import DiskWatch, OverLimit
from images.subagent.tree import WORKSPACE, tree
from images.subagent.vetting import vet
from orchestrator import wire
from orchestrator.files.by_products import NOTES

_PATCH = Path("/scratch/incoming.patch")
_CONVERSATION = Path("/scratch/conversation.json")
_WORKER_OUTPUT = Path("/scratch/worker.log")
# All else is read-only or in memory. The last is a file that Kubernetes gives every container.
_ON_DISK = WORKSPACE, Path("/scratch"), Path("/dev/termination-log")
# The agent drops these from its shell's environment, taking them for its own.
_DROPPED_VARIABLES = "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONHOME", "PYTHONPATH"
_WATCH_SECONDS = 0.1
_SET_DUMPABLE = 4
_MAX_NAMES = 1000
_PROCESS = Path("/proc/self")
_HOSTS_PIDS = "pid:[4026531836]"  # Linux gives its first pid namespace this number
_START_WORKER = "import sys; sys.path.append(sys.argv[1]); from images.subagent.worker import main; main()"


class Runner:
    def __init__(self) -> None:
        self._messages = iter(lambda: wire.read(sys.stdin.buffer), None)
        self._sending = threading.Lock()
        self._worker: subprocess.Popen[bytes] | None = None
        self._events = -1
        self._has_baseline = False
        self._ended_by = ""
        self._ending = threading.Lock()
        self._disk: DiskWatch | None = None
        self._measuring = threading.Lock()

    def serve(self) -> None:
        for message in self._messages:
            self._guarded(getattr(self, f"on_{message.kind}"), message.payload, **message.fields)

    def on_chunk(self, _: bytes) -> None:
        """Drop the rest of a file whose use has failed."""

    on_end = on_chunk

    def on_unpack(self, _: bytes, into: str) -> None:
        tree.unpack(self._chunks(), Path(into))

    def on_apply(self, _: bytes) -> None:
        self._receive(_PATCH)
        tree.apply(_PATCH)

    def on_commit(self, _: bytes) -> None:
        tree.commit()

    def on_baseline(self, _: bytes, asked_for: list[str]) -> None:
        tree.asked_for = asked_for
        tree.baseline()
        self._has_baseline = True

    def on_echo(self, _: bytes) -> None:
        self._send("ready")

    def on_recall(self, _: bytes) -> None:
        self._receive(_CONVERSATION)

    def on_vet(self, task: bytes, check: str) -> None:
        vet(check, task.decode(errors="replace"), WORKSPACE)

    def on_load(self, _: bytes) -> None:
        _keep_environment()
        self._events, theirs = os.pipe()
        with _WORKER_OUTPUT.open("wb") as output:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-c", _START_WORKER, sys.path[0], str(theirs)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[theirs],
                cwd=WORKSPACE,
            )
        os.close(theirs)

    def on_prepare(self, _: bytes, **options: Any) -> None:
        self._tell_worker(wire.encode("prepare", **options))
        self._in_background(self._relay, self._events)

    def on_limit(self, _: bytes, disk: int, shown: str, key: str) -> None:
        if self._disk:  # an agent can write to its container's input too
            return
        numbers, due = count(), 0.0

        def beat() -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + 1
                self._send("beat", wire.beat(key, next(numbers)))

        beat()
        self._disk = DiskWatch(_ON_DISK, disk, shown, beat)
        self._in_background(self._watch_disk)

    def on_work(self, brief: bytes, timeout: float) -> None:
        self._end_after(timeout)
        self._tell_worker(wire.encode("work", brief, conversation=str(_CONVERSATION)))

    def on_steer(self, text: bytes, name: str) -> None:
        if NOTES.encode() in text:
            tree.asked_for.append(NOTES)
        self._tell_worker(wire.encode("steer", text, name=name))

    def on_check(self, command: bytes, timeout: float) -> None:
        self._end_after(timeout)
        self._in_background(self._check, command)

    def on_stop(self, _: bytes) -> None:
        self._end("cancelled")

    def on_delete(self, _: bytes) -> None:
        tree.delete()
        self._send("deleted")

    def _chunks(self) -> Iterator[bytes]:
        return (chunk.payload for chunk in takewhile(lambda next_: next_.kind == "chunk", self._messages))

    def _receive(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._chunks())

    def _watch_disk(self) -> None:
        while True:
            self._check_disk()
            time.sleep(_WATCH_SECONDS)

    def _check_disk(self, *, now: bool = False) -> None:
        """If too much is written, say so and end the container, so that no outcome can follow."""
        with self._measuring:
            try:
                if self._disk:
                    self._disk.check(now=now)
            except OverLimit as reason:
                self._send("fault", str(reason).encode(errors="replace"))
                os._exit(0)

    def _relay(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as events:
            while (event := wire.read(events)) and event.kind != "outcome":
                self._send(event.kind, event.payload, **event.fields)
        self._end("")
        self._check_disk(now=True)
        if event:
            self._send("outcome", event.payload, **event.fields)
        else:
            self._send("outcome", ended_by=self._ended_by, error=self._crash())
        if self._has_baseline:
            for chunk in tree.changes():
                self._send("chunk", chunk)
        self._send("end", left_out=tree.left_out[:_MAX_NAMES], too_large=tree.too_large[:_MAX_NAMES])

    def _check(self, command: bytes) -> None:
        streams: dict[str, Any] = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        process = subprocess.Popen([b"bash", b"-c", command], cwd=WORKSPACE, **streams)

        def reap() -> None:
            process.wait()
            self._end("")  # a server that it left behind would hold the output open

        threading.Thread(target=reap, daemon=True).start()
        assert process.stdout is not None
        self._send_output(process.stdout.fileno())
        self._check_disk(now=True)
        self._send("outcome", ended_by=self._ended_by, exit_code=process.wait())
        self._send("end")

    def _send_output(self, descriptor: int) -> None:
        """Send the start and the end of a check's output. The host would drop the rest, and more slowly."""
        sent, end = 0, bytearray()
        while chunk := os.read(descriptor, wire.CHUNK_BYTES):
            if sent <= wire.MAX_LOG_BYTES + wire.CHUNK_BYTES:
                self._send("log", chunk)
                sent += len(chunk)
            else:
                end += chunk
                del end[: -wire.CHUNK_BYTES]
        self._send("log", bytes(end))

    def _crash(self) -> str:
        assert self._worker is not None
        last_words = _WORKER_OUTPUT.read_bytes()[-600:].decode(errors="replace").strip()
        if self._worker.wait() == -signal.SIGKILL:
            return f"the agent was killed, perhaps by its memory limit. {last_words}"
        return f"the agent exited with code {self._worker.returncode}. {last_words}"

    def _tell_worker(self, data: bytes) -> None:
        assert self._worker is not None
        assert self._worker.stdin is not None
        with suppress(BrokenPipeError):  # `_relay` reports its death
            self._worker.stdin.write(data)
            self._worker.stdin.flush()

    def _end_after(self, seconds: float) -> None:
        timer = threading.Timer(seconds, self._end, ["timed-out"])
        timer.daemon = True
        timer.start()

    def _end(self, why: str) -> None:
        """Only the first call kills, so a late deadline spares the git that collects the patch."""
        if self._ending.acquire(blocking=False):
            self._ended_by = why
            _kill_all_others()

    def _in_background(self, action: Callable[..., None], *arguments: object) -> None:
        threading.Thread(target=self._guarded, args=(action, *arguments), daemon=True).start()

    def _guarded(self, action: Callable[..., None], /, *arguments: object, **options: object) -> None:
        try:
            action(*arguments, **options)
        except Exception as error:
            self._send("fault", str(error).encode(errors="replace"))

    def _send(self, kind: str, payload: bytes = b"", /, **fields: object) -> None:
        with self._sending:
            sys.stdout.buffer.write(wire.encode(kind, payload, **fields))
            sys.stdout.buffer.flush()


def _keep_environment() -> None:
    """Give the agent's shells the image's environment, as the check has it. /etc/profile resets the PATH."""
    kept = {name: shlex.quote(os.environ[name]) for name in _DROPPED_VARIABLES if name in os.environ}
    kept["PATH"] = shlex.quote(os.pathsep.join(os.get_exec_path())) + ':"$PATH"'
    lines = (f"export {name}={value}\n" for name, value in kept.items())
    (Path.home() / ".bash_profile").write_bytes(os.fsencode("".join(lines)))


def _kill_all_others() -> None:
    """In a container, -1 is every process but its init and the caller. Elsewhere it is all of the user's."""
    if not _is_in_container():
        raise RuntimeError("the runner ends other processes only in a container of its own")
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)


def _is_in_container() -> bool:
    """Tell whether this process has a pid namespace that is not the host's, and can gain no capability.

    Every engine starts our containers so. A file such as /.dockerenv is also on machines where people work.
    """
    with suppress(OSError):
        is_hardened = re.search(r"^CapBnd:\s0+$", (_PROCESS / "status").read_text(), re.M)
        return bool(is_hardened) and str((_PROCESS / "ns/pid").readlink()) != _HOSTS_PIDS
    return False


def _forbid_tracing() -> None:
    """Keep the agent, which runs as the same user, out of this process's memory."""
    with suppress(ImportError):
        import ctypes  # a task's own image may have a Python without it

        ctypes.CDLL(None).prctl(_SET_DUMPABLE, 0, 0, 0, 0)


def main() -> None:
    signal.alarm(0)
    _forbid_tracing()
    try:
        tree.start_from_setup()
        Runner().serve()
    finally:
        os._exit(0)
