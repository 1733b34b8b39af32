"""Timing commands side by side, and holding figures against their targets."""

from __future__ import annotations

import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FORKCHECK = str(ROOT / "target/release/forkcheck")

Command = Sequence[str]
missed: list[str] = []


def seconds(command: Command, status: int = 0, says: str = "") -> float:
    """The time of a command that must exit with `status`, and have `says` in its output."""
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    if done.returncode != status or says not in done.stdout + done.stderr:
        raise SystemExit(f"{command} gave status {done.returncode}\n{done.stdout}{done.stderr}")
    return time.perf_counter() - began


def side_by_side(commands: Mapping[str, Command], rounds: int) -> dict[str, list[float]]:
    """Runs the commands in turn, so that a slow spell of the machine slows them all."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            times[name].append(seconds(command))
    return times


def ratio(times: Mapping[str, list[float]], over: str, under: str) -> float:
    """The median of the ratios within each round."""
    return statistics.median(a / b for a, b in zip(times[over], times[under]))


def show(name: str, figure: str) -> None:
    print(f"  {name:52} {figure}", flush=True)


def check(name: str, figure: str, met: bool, target: str) -> None:
    show(name, f"{figure:24} target: {target}{'' if met else '  MISSED'}")
    if not met:
        missed.append(name)
