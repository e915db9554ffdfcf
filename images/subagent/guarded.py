"""Runs a build step as root under a guard's rules, or not at all.

A build keeps the right to send raw packets, which pass by those rules. So this gives it up for good.
"""

import ctypes
import os
import sys
from pathlib import Path

_DROP_FROM_BOUNDING_SET, _NET_RAW, _VERSION_3 = 24, 13, 0x20080522


def main() -> None:
    if "@hermesctl-guard" not in Path("/proc/net/unix").read_text():
        sys.exit('This engine did not put the build on its guarded network. Only egress = "open" can run it.')
    libc = ctypes.CDLL(None)
    libc.prctl(_DROP_FROM_BOUNDING_SET, ctypes.c_ulong(_NET_RAW), 0, 0, 0)
    header, sets = (ctypes.c_uint32 * 2)(_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    for index in range(3):  # effective, permitted and inheritable
        sets[index] &= ~(1 << _NET_RAW)
    libc.capset(header, sets)
    rows = [line.split() for line in Path("/proc/self/status").read_text().splitlines()]
    if any(int(row[1], 16) >> _NET_RAW & 1 for row in rows if row and row[0].startswith("Cap")):
        sys.exit("The build could not give up raw packets.")
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
