"""Locks found against time, by aimed forks and by random ones."""

from __future__ import annotations

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import measure
from diagnosis import packages
from measure import FORKCHECK, ROOT, check, show

FIXTURES = ROOT / "harness/tests/fixtures"
MARKS = (1, 2, 5, 10, 20, 40)


def report(*arguments: str) -> tuple[Any, float]:
    began = time.perf_counter()
    command = [FORKCHECK, arguments[0], "--json", "-", *arguments[1:]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    if done.returncode not in (0, 1, 3):
        raise SystemExit(f"{command} gave status {done.returncode}\n{done.stderr}")
    return json.loads(done.stdout), time.perf_counter() - began


def curve(times: list[float]) -> str:
    return " ".join(f"{sum(at <= mark for at in times):3}" for mark in MARKS)


def at_random(subject: str) -> str:
    """In their favour, controls are free, all cores count, and so does each place that blocks."""
    found: dict[str, float] = {}
    spent, failures = 0.0, 0
    for runs in itertools.count(1):
        case = ["fork-mid-compile", "--start", "fork", "--repeat", "1", "--seed", str(runs)]
        (result,) = report("run", *case, "-s", subject)[0]["results"]
        spent += result["seconds"] / len(os.sched_getaffinity(0))
        if spent > MARKS[-1] or runs > 1000:
            break
        failures += result["failures"]
        for stack in result["stacks"][:1]:
            own = [frame for frame in stack["native"] if frame["library"] != "libc.so.6"]
            found.setdefault(str((own[:1], stack["python"][:2])), spent)
    return f"{curve(list(found.values()))}   {failures} of {runs - 1} forks in {spent:.0f} s"


def swept(subject: str, *flags: str) -> tuple[int, float]:
    survey, seconds = report("sweep", "-s", subject, *flags)
    times = [lock["seconds"] for lock in survey["locks"]]
    figure = f"{curve(times)}   {survey['tried']} sites in {seconds:.1f} s"
    show(" ".join(["  sweep", *flags]), figure)
    return len(times), seconds


def locks() -> None:
    show("locks found after so many seconds", " ".join(f"{mark:3}" for mark in MARKS))
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/liblocks.so"
        build = ["cc", "-shared", "-fPIC", "-pthread", "-o", library, f"{FIXTURES}/locks.c"]
        subprocess.run(build, check=True)
        planted = f"{FIXTURES}/locks.py,library={library},native=mutex,work=0.002"
        show("a planted window of 1 microsecond", "")
        swept(planted)
        show("  random forks", at_random(planted))
        runs = [report("sweep", "-s", planted) for _ in range(20)]
        found, slowest = sum(len(s["locks"]) for s, _ in runs), max(time for _, time in runs)
        figure = f"{found} of 20, {slowest:.2f} s at most"
        check("  20 more sweeps", figure, found == 20 and slowest < 2, "20, under 2 s")
    for subject, limit in (("nvrtc@12.9.86", 15), ("triton@3.9.0", 60)):
        packages(subject)
        show(subject, "")
        both = [swept(subject), swept(subject, "--cold")]
        show("  random forks", at_random(subject))
        fewest, slowest = min(count for count, _ in both), max(time for _, time in both)
        figure, met = f"{fewest} locks, {slowest:.1f} s", fewest >= 5 and slowest < limit
        check("  the worse of the two sweeps", figure, met, f"5, under {limit} s")


def suite() -> None:
    slowest = max(report("run", "-s", "wasmtime")[1] for _ in range(5))
    check("every case on Wasmtime, slowest of 5", f"{slowest:.1f} s", slowest < 20, "under 20 s")
    path = f"PYTHONPATH={packages('triton@3.9.0')}:{ROOT}/kernels/triton"
    plain = [
        "env",
        path,
        sys.executable,
        "-B",
        str(ROOT / "ci/benchmark/compile_many.py"),
        "1",
        "sub",
    ]
    usual = statistics.median(measure.seconds(plain) for _ in range(7))
    whole = report("run", "-s", "triton@3.9.0")[1]
    figure = f"{whole:.0f} s, {whole / usual:.0f} processes"
    check("every case on Triton, in plain processes", figure, whole / usual <= 140, "at most 140")
    unrepeated = ["--tag", "lifecycle", "--tag", "workers"]
    for name, flags in (("every start", []), ("fork", ["--start", "fork"])):
        part = report("run", "-s", "triton@3.9.0", *unrepeated, *flags)[1]
        show(
            f"its lifecycle and worker cases, {name}", f"{part:.0f} s, {part / usual:.0f} processes"
        )
