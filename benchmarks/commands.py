"""Commands that should feel instant."""

import itertools
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.comparison import Comparison, in_turns, timed
from benchmarks.stage import Stage, staged, stopping
from scripts.rehearsal import rehearsal

AGENT = "Hermes Agent"
_ROUNDS = 21
_DOCTOR_ROUNDS = 3
_PLAN_ROUNDS = 7
_APPLY_ROUNDS = 3
_MODEL = ("--model", "vendor/model")


def help_text(stage: Stage) -> Iterator[Comparison]:
    ours, peer = in_turns(_ROUNDS, lambda: stage.ours("--help"), lambda: stage.agent("--help"))
    yield Comparison("`--help`", AGENT, ours, peer, 0.5)


def clone(stage: Stage) -> Iterator[Comparison]:
    stage.ours("profile", "create", "default", *_MODEL)
    shutil.copytree(stage.store.profile("default").data_dir, stage.agent_home, dirs_exist_ok=True)
    names = (f"work{number}" for number in itertools.count())
    ours, peer = in_turns(
        _ROUNDS,
        lambda: stage.ours("profile", "create", next(names), "--clone"),
        lambda: stage.agent("profile", "create", next(names), "--clone"),
    )
    yield Comparison("`profile create work --clone`", AGENT, ours, peer, 0.7)


def listing(stage: Stage) -> Iterator[Comparison]:
    with staged() as larger:
        for one, count in ((stage, 100), (larger, 1000)):
            one.ours("profile", "create", "p0", *_MODEL)
            multiply(one, count)
        for profile in stage.store.profiles():
            shutil.copytree(profile.data_dir, stage.agent_home / "profiles" / profile.name)
        ours, peer, thousand = in_turns(
            _ROUNDS,
            lambda: stage.ours("profile", "list"),
            lambda: stage.agent("profile", "list"),
            lambda: larger.ours("profile", "list"),
        )
    yield Comparison("`profile list`, 100 profiles", AGENT, ours, peer, 0.7)
    yield Comparison("`profile list`, 1,000 profiles", "our 100", thousand, ours, 4)


def fleet_plan(stage: Stage) -> Iterator[Comparison]:
    def plan(one: Stage) -> float:
        seconds = one.ours("fleet", "plan", one.folder / "fleet.toml")
        if not one.output.endswith("No changes.\n"):
            sys.exit("the plan of a fresh export is not empty")
        return seconds

    with staged() as larger:
        for one, count in ((stage, 100), (larger, 1000)):
            one.ours("profile", "create", "p0", *_MODEL)
            multiply(one, count)
            one.ours("fleet", "export", "-o", one.folder / "fleet.toml")
        hundred, listed, thousand = in_turns(
            _PLAN_ROUNDS, lambda: plan(stage), lambda: stage.ours("profile", "list"), lambda: plan(larger)
        )
    yield Comparison("`fleet plan`, 100 profiles", "our `profile list`", hundred, listed, 2)
    yield Comparison("`fleet plan`, 1,000 profiles", "our 100", thousand, hundred, 12)


def fleet_apply(_: Stage) -> Iterator[Comparison]:
    """Each round makes the profiles in an empty store. Each has its own model and bot, and all one key."""

    def apply(count: int) -> float:
        with staged() as one:
            (one.folder / "key").write_text("sk-benchmark-0123456789abcdef")
            tables = ['[defaults]\napi_key.file = "key"\nallowed_users = 42']
            for number in range(count):
                (one.folder / f"bot{number}").write_text(f"{7000 + number}:benchmark")
                tables.append(
                    f'[profiles.p{number}]\nmodel = "vendor/model-{number}"\nbot_token.file = "bot{number}"'
                )
            (one.folder / "fleet.toml").write_text("\n".join(tables))
            seconds = one.ours("fleet", "apply", one.folder / "fleet.toml", "--yes")
            if len({profile.config.port for profile in one.store.profiles()}) != count:
                sys.exit("the apply did not make every profile, each on its own port")
            return seconds

    hundred, thousand = in_turns(_APPLY_ROUNDS, lambda: apply(100), lambda: apply(1000))
    yield Comparison("`fleet apply`, 1,000 new profiles", "our 100", thousand, hundred, 12)


def doctor(stage: Stage) -> Iterator[Comparison]:
    with staged() as larger:
        for one, count in ((stage, 100), (larger, 1000)):
            one.ours("profile", "create", "p0", *_MODEL)
            multiply(one, count)
        hundred, thousand = in_turns(
            _DOCTOR_ROUNDS, lambda: _doctor_without_engine(stage), lambda: _doctor_without_engine(larger)
        )
    yield Comparison("`doctor` with no engine, 1,000 profiles", "our 100", thousand, hundred, 12)


def passthrough(stage: Stage) -> Iterator[Comparison]:
    with rehearsal(stage.store.root, "[]") as model, stopping(stage):
        stage.ours("profile", "create", "coder", *model.options)
        stage.ours("up")
        container = stage.runtime.container_name("coder")
        ours, peer = in_turns(
            _ROUNDS,
            lambda: stage.ours("-p", "coder", "cron", "list"),
            lambda: stage.run("docker", "exec", "-i", container, "hermes", "cron", "list"),
        )
    yield Comparison("`-p coder cron list`", "`docker exec`", ours, peer, 0.45, by_difference=True)


def _doctor_without_engine(stage: Stage) -> float:
    """It exits 1 for want of an engine, so its report shows whether it did the work."""
    env = {
        "HOME": str(stage.folder),
        "HERMESCTL_HOME": str(stage.store.root),
        "DOCKER_HOST": f"unix://{stage.folder}/no-engine.sock",
    }
    report = stage.folder / "report"
    with report.open("w") as output:
        command = (Path(sys.executable).with_name("hermes"), "doctor")
        seconds = timed(lambda: subprocess.run(command, env=env, stdout=output, check=False))
    if report.read_text().count("\nProfile '") != len(stage.store.names()):
        sys.exit("doctor did not report every profile")
    return seconds


def multiply(stage: Stage, count: int) -> None:
    """Copies that differ in name, port and key, so that no two files are alike."""
    first = stage.store.profile("p0")
    for number in range(1, count):
        copy = shutil.copytree(first.folder, first.folder.with_name(f"p{number}"))
        for name, old, new in (
            ("profile.toml", f"port = {first.config.port}", f"port = {20000 + number}"),
            ("data/.env", "API_SERVER_KEY=", f"API_SERVER_KEY={number}"),
            ("data/config.yaml", "vendor/model", f"vendor/model-{number}"),
        ):
            (copy / name).write_text((copy / name).read_text().replace(old, new))
