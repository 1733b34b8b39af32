"""How soon a deadlock is reported, and what watching costs a healthy command."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import FORKCHECK, ROOT, Command, check, ratio, seconds, side_by_side

FIXTURES = ROOT / "harness/tests/fixtures"
FUTEX = "202"
FORKED_WITHOUT_EXEC = 0x40


def packages(release: str) -> str:
    """Installs a release if need be, and returns the folder of its packages."""
    seconds([FORKCHECK, "run", "owner-killed", "--start", "fork", "-s", release])
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    home = Path(os.environ.get("FORKCHECK_HOME", cache / "forkcheck"))
    return str(next((home / "releases" / release).glob("lib/*/site-packages")))


def descendants(pid: str) -> Iterator[str]:
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield child
            yield from descendants(child)


def a_fork_is_blocked(pid: int) -> bool:
    try:
        for child in descendants(str(pid)):
            flags = int(Path(f"/proc/{child}/stat").read_text().rsplit(")", 1)[1].split()[6])
            call = Path(f"/proc/{child}/syscall").read_text().split()
            if flags & FORKED_WITHOUT_EXEC and call[0] == FUTEX and call[4] == "0x0":
                return True
    except OSError:
        pass  # A process ended while it was read.
    return False


def from_block_to_exit(command: Command) -> float:
    """Counts from the last look at which no forked process was blocked, so it errs high."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as runner:
        healthy = time.perf_counter()
        while runner.poll() is None:
            now = time.perf_counter()
            if a_fork_is_blocked(runner.pid):
                break
            healthy = now
            time.sleep(0.001)
        else:
            raise SystemExit(f"no blocked process was seen under {command}")
        report = runner.communicate(timeout=60)[0]
    if b"stopped for good" not in report or b".so" not in report:
        raise SystemExit(f"{command} gave no deadlock with a stack\n{report.decode()}")
    return time.perf_counter() - healthy


def latency() -> None:
    run = [FORKCHECK, "run", "--start", "fork", "-j1"]
    watch = [FORKCHECK, "watch", "--", "env", f"PYTHONPATH={packages('triton@3.1.0')}"]
    # With the helper thread of pytest-rerunfailures, `watch` would wait for its patience.
    plugins = ["-p", "no:cacheprovider", "-p", "no:rerunfailures"]
    pytest = ["pytest", *plugins, str(FIXTURES / "test_triton_fork.py")]
    scenes: list[tuple[str, Command, int]] = [
        ("Wasmtime", [*run, "compile-after-parent"], 250),
        (
            "a Python lock",
            [*run, "compile-in-child", "-s", f"{FIXTURES}/planted.py,fault=park"],
            250,
        ),
        ("Triton 3.1.0", [*run, "release-inherited", "-s", "triton@3.1.0"], 250),
        ("Triton 3.1.0 in pytest, under watch", [*watch, *pytest], 2000),
    ]
    for name, command, target in scenes:
        times = [from_block_to_exit(command) * 1000 for _ in range(5)]
        figure = f"{statistics.median(times):.0f} ms, at most {max(times):.0f}"
        check(f"from block to exit: {name}", figure, max(times) < target, f"under {target} ms")


def watching() -> None:
    path = f"PYTHONPATH={packages('triton@3.9.0')}:{ROOT}/kernels/triton"
    command = [
        "env",
        path,
        "python3",
        "-B",
        str(ROOT / "ci/benchmark/compile_many.py"),
        "30",
        "dot",
    ]
    commands = {"alone": command, "watched": [FORKCHECK, "watch", "--", *command]}
    added = ratio(side_by_side(commands, rounds=9), "watched", "alone") - 1
    check("watch on 30 Triton compiles", f"{added:+.1%}", added < 0.05, "under 5%")
