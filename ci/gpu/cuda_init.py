"""Holds forkcheck against cuda-init.txt, with this machine's GPU or with a faked one."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fork_after import nvrtc_folder

HERE = Path(__file__).resolve().parent
LIMIT_SECONDS = 300
# What `cuInit` gives in the child.
RESULTS = {"0": "works", "3": "fails"}


class Row(NamedTuple):
    truth: str
    need: str
    line: str


def rows() -> list[Row]:
    lines = (HERE / "cuda-init.txt").read_text().splitlines()
    return [Row(*line.split(None, 2)) for line in lines if line and not line.startswith("#")]


def is_here(need: str) -> bool:
    if need.startswith("nvrtc@"):
        return nvrtc_folder(need.removeprefix("nvrtc@")) is not None
    return need == "-" or importlib.util.find_spec(need.split(".")[0]) is not None


def child_after(row: Row, wrapper: list[str]) -> str:
    command = [*wrapper, sys.executable, str(HERE / "fork_after.py"), row.line]
    done = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT_SECONDS)
    if row.truth == "works" and "Traceback" in done.stderr:
        return f"unclear (the line raised: {done.stderr})"
    last_word = done.stdout.split()[-1] if done.stdout.split() else ""
    return RESULTS.get(last_word, f"unclear ({done.stdout}{done.stderr})")


def forkcheck_says(row: Row, watch: list[str]) -> str:
    """The child's own result, if the report's call, hazard and finding all agree with it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.json"
        child = child_after(row, [*watch, "--json", str(path), "--"])
        if child not in RESULTS.values():
            return child
        own, *others = json.loads(path.read_text())["results"]
    has_hazard = any(hazard.get("initialised_at") for hazard in own["hazards"])
    clues = [clue["kind"] for other in others for clue in other.get("clues", [])]
    if has_hazard == ("cuda-after-fork" in clues) == (child == "fails"):
        return child
    return f"unclear (the child {child}; hazard: {has_hazard}; clues: {clues})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forkcheck")
    parser.add_argument("--fake-gpu", action="store_true")
    parser.add_argument("--only", nargs="+", default=[""], help="the needs of the rows to run")
    parser.add_argument("--least", type=int, default=30, help="how many rows must run")
    options = parser.parse_args()
    watch = [options.forkcheck, "watch", *(["--fake-gpu"] if options.fake_gpu else [])]

    def judge(row: Row) -> str:
        if not options.fake_gpu and (alone := child_after(row, [])) != row.truth:
            return f"WRONG: without forkcheck the child {alone}"
        said = forkcheck_says(row, watch)
        if said == row.truth:
            return "right"
        return "missed" if options.fake_gpu and said == "works" else f"WRONG: {said}"

    chosen = [row for row in rows() if row.need.startswith(tuple(options.only))]
    present = [row for row in chosen if is_here(row.need)]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        marks = dict(zip(present, pool.map(judge, present)))
    for row in chosen:
        print(f"{marks.get(row, 'skipped'):8} {row.truth}  {row.line}")
    right, missed = (list(marks.values()).count(mark) for mark in ("right", "missed"))
    print(f"{right} of {len(marks)} right, {missed} missed")
    if right + missed < len(marks) or 10 * right < 9 * len(marks) or len(marks) < options.least:
        sys.exit(f"wanted: at least {options.least} rows, none wrong, and 9 in 10 right")


if __name__ == "__main__":
    main()
