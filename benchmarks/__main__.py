"""`make bench`, or `python -m benchmarks [NAME]...` for some of it. Exits 1 if a target is missed."""

import sys
from collections.abc import Callable, Iterator

from benchmarks import checkout, commands, console, containers, data, fanout, landing, setup
from benchmarks.comparison import HEADER, Comparison
from benchmarks.stage import Stage, staged

BENCHMARKS: dict[str, Callable[[Stage], Iterator[Comparison]]] = {
    "help": commands.help_text,
    "clone": commands.clone,
    "list": commands.listing,
    "plan": commands.fleet_plan,
    "apply": commands.fleet_apply,
    "passthrough": commands.passthrough,
    "doctor": commands.doctor,
    "data": data.large_profile,
    "up": containers.ten_profiles,
    "fanout": fanout.fan_out,
    "checkout": checkout.large_checkout,
    "setup": setup.second_task,
    "landing": landing.landing,
    "console": console.pages,
    "idle": console.idle_supervisor,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from {', '.join(BENCHMARKS)}.")
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    missed = False
    for name in names or BENCHMARKS:
        with staged() as stage:
            for comparison in BENCHMARKS[name](stage):
                print(f"| {' | '.join(comparison.row())} |", flush=True)
                missed |= not comparison.holds
    return int(missed)


sys.exit(main(sys.argv[1:]))
