"""`explore` against its own targets, and against `strace -e inject`."""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from diagnosis import descendants, packages
from measure import FORKCHECK, ROOT, check, show
from races import FIXTURES, report

TRITON = "triton@3.9.0"
PCH = "nvrtc@12.9.86,flag=--pch,flag=--pch-dir={cache}"
CHANGES = ("mkdir", "write", "rename", "rmdir")


def until_found(*arguments: str) -> float:
    """The time from the start of `explore`, controls included, to its first confirmed finding."""
    began, command = time.perf_counter(), [FORKCHECK, "explore", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as explorer:
        is_found = any(line.startswith(b"found after") for line in explorer.stderr or ())
        seconds = time.perf_counter() - began
        explorer.terminate()
    return seconds if is_found else float("inf")


def first_findings() -> None:
    planted = f"{FIXTURES}/cached.py,cache=in-place"
    for name, subject, fault in (
        ("a planted entry that is written in place", planted, "kill"),
        ("NVRTC's shared header", PCH, "race"),
    ):
        times = [until_found("-s", subject, "--faults", fault) for _ in range(5)]
        show(name, f"{statistics.median(times):.1f} s")
    seconds = until_found("-s", TRITON, "--fs", "nfs")
    check("Triton on NFS, with every fault", f"{seconds:.1f} s", seconds < 30, "under 30 s")


def strace_rate() -> float:
    """Runs a second. In its favour, no later process checks the cache, and every core is used."""
    paths = f"{packages(TRITON)}:{ROOT}/kernels/triton"
    job = [sys.executable, "-B", str(ROOT / "ci/benchmark/compile_many.py"), "1", "sub"]

    def run(*flags: str) -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as folder:
            environment = {**os.environ, "PYTHONPATH": paths, "TMPDIR": folder}
            line = ["strace", "-f", "-qq", *flags, *job]
            return subprocess.run(line, env=environment, capture_output=True, text=True)

    clean = run("-e", f"trace={','.join(CHANGES)}")
    clean.check_returncode()
    counts = Counter(re.findall(r"^(\w+)\(", clean.stderr, re.MULTILINE))
    points = [
        (*speed, "-e", f"trace={call}", "-e", f"inject={call}:{fault}:when={nth}")
        for call in CHANGES
        for nth in range(1, counts[call] + 1)
        # With its seccomp filter, strace injects no signal.
        for fault, speed in (("signal=KILL", []), ("error=EIO", ["--seccomp-bpf"]))
    ]
    began = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = sum(done.returncode != 0 for done in pool.map(lambda it: run(*it), points))
    seconds = time.perf_counter() - began
    show("strace, kills and errors", f"{len(points)} runs in {seconds:.1f} s; {failed} failed")
    return len(points) / seconds


def megabytes(pid: int) -> float:
    """The resident memory of a runner and its keepers."""
    total = 0
    for process in (str(pid), *descendants(str(pid))):
        try:
            status = Path(f"/proc/{process}/status").read_text()
        except OSError:
            continue
        size = re.search(r"^Name:\tforkcheck.*VmRSS:\s*(\d+)", status, re.DOTALL)
        total += int(size[1]) if size else 0
    return total / 1024


def memory() -> None:
    # Any two of these writes conflict, so no order is skipped.
    script = 'exec >>"$0/log"; n=0; while [ $n -lt 150 ]; do echo x; n=$((n + 1)); done'
    flags = ["--faults", "race", "--depth", "bounded", "--budget", "10m", "--json", "-"]
    command = [FORKCHECK, "explore", *flags, "--", "sh", "-c", script, "{cache}"]
    sizes = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as explorer:
        while explorer.poll() is None:
            try:
                sizes.append(megabytes(explorer.pid))
            except OSError:
                continue
            time.sleep(0.2)
        runs = json.loads(explorer.communicate()[0])["runs"]
    fifth = len(sizes) // 5
    early, late = statistics.median(sizes[:fifth]), statistics.median(sizes[-fifth:])
    name, figure = f"memory, early and late in {runs} runs", f"{early:.1f}, {late:.1f} MB"
    check(name, figure, runs >= 10_000 and late < 1.2 * early, "10,000 runs, under +20%")


def long_job() -> None:
    script = 'exec >"$0/$$"; n=0; while [ $n -lt 100000 ]; do echo x; n=$((n + 1)); done'
    found, seconds = report("explore", "--budget", "20s", "--", "sh", "-c", script, "{cache}")
    figure = f"{found['runs']} runs in {seconds:.0f} s"
    check("100,000 operations, with a budget of 20 s", figure, seconds < 120, "under 120 s")


def explore() -> None:
    packages(TRITON)
    found, seconds = report("explore", "-s", TRITON, "--faults", "race", "--depth", "bounded")
    is_met = found["complete"] and not found["findings"] and seconds < 60
    figure = f"{found['runs']} runs in {seconds:.1f} s"
    check("Triton's races on a local disk", figure, is_met, "complete, clean, under 60 s")
    found, seconds = report("explore", "-s", TRITON, "--faults", "kill,errors")
    show("explore, kills and errors", f"{found['runs']} runs in {seconds:.1f} s")
    times = found["runs"] / seconds / strace_rate()
    check("  runs a second, against strace's", f"{times:.1f} times", times >= 5, "5 times")
    first_findings()
    memory()
    long_job()
