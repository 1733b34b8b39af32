"""What `watch` costs a program that has many idle workers."""

from __future__ import annotations

import statistics
import subprocess
import sys
from pathlib import Path

from measure import FORKCHECK, Command, check

PROGRAM = [sys.executable, "-B", str(Path(__file__).with_name("idle_workers.py"))]
WATCHED = [FORKCHECK, "watch", "--", *PROGRAM]


def printed(command: Command) -> float:
    return float(subprocess.run(command, capture_output=True, check=True, timeout=300).stdout)


def idle() -> None:
    for kind, name in (("pool", "idle pool workers"), ("parked", "workers parked on a lock")):
        slowdown = statistics.median(
            printed([*WATCHED, kind, "commands"]) / printed([*PROGRAM, kind, "commands"])
            for _ in range(21)
        )
        check(f"commands beside 128 {name}", f"{slowdown:.2f}x", slowdown <= 1.5, "at most 1.5x")
        share = printed([*WATCHED, kind, "rest"])
        check(f"the keeper beside 128 {name}", f"{share:.2%}", share < 0.02, "under 2% of a core")
