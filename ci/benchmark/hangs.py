"""How soon a hang in a user's job is explained: by `watch`, `attach` and the pytest plugin."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from diagnosis import FIXTURES, a_fork_is_blocked, descendants, packages
from measure import FORKCHECK, ROOT, Command, check, ratio, seconds, show, side_by_side

PYTEST = ["pytest", "-q", "-p", "no:cacheprovider"]
PLUGIN = ["-p", "pytest_forkcheck", "--forkcheck"]
HUNDRED = "import os, time; any(os.fork() == 0 for _ in range(99)); time.sleep(600)"


def circles() -> None:
    watch = [FORKCHECK, "watch", "--timeout", "20s", "--", sys.executable]
    for name in ("file_lock", "full_queue", "open_pipe", "forkserver_pool"):
        command = [*watch, str(FIXTURES / "hangs.py"), name]
        slowest = max(seconds(command, 1, "who waits for whom") for _ in range(5))
        check(f"a whole watch of {name}", f"{slowest:.2f} s", slowest < 1, "under 1 s")


@contextlib.contextmanager
def job(command: Command) -> Iterator[int]:
    """A command in a process group of its own, which is killed afterwards."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield process.pid
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def rounds_of_waiting() -> Iterator[None]:
    for _ in range(600):
        yield
        time.sleep(0.1)
    raise SystemExit("the job did not get to its hang within a minute")


def install_peers() -> Path:
    """Returns the environment that has the other tools for stacks."""
    peers = ROOT / "target/ci-peers"
    seconds(["uv", "venv", "--allow-existing", "--python", sys.executable, str(peers)])
    seconds(["uv", "pip", "install", "--python", str(peers), "pystack==1.7.2", "py-spy==0.4.4"])
    return peers


def attach() -> None:
    peers = install_peers()
    triton = f"PYTHONPATH={packages('triton@3.1.0')}"
    with job(["env", triton, *PYTEST, str(FIXTURES / "test_triton_fork.py")]) as pid:
        next(_ for _ in rounds_of_waiting() if a_fork_is_blocked(pid))
        child = list(descendants(str(pid)))[-1]
        others = {
            "pystack": [f"{peers}/bin/pystack", "remote", "--native", child],
            "py-spy": [f"{peers}/bin/py-spy", "dump", "--native", "--pid", child],
        }
        times: dict[str, list[float]] = {name: [] for name in ("child", "tree", *others)}
        for _ in range(9):
            times["child"].append(seconds([FORKCHECK, "attach", child], 1, "MLIRContext"))
            times["tree"].append(seconds([FORKCHECK, "attach", str(pid)], 1, "MLIRContext"))
            for name, command in others.items():
                times[name].append(seconds(command, 0, "collect_and_compile"))
    for name, all_times in times.items():
        show(f"Triton's hang in pytest: {name}", f"{sorted(all_times)[4] * 1000:.0f} ms")
    for name in others:
        gain = ratio(times, name, "child")
        check(f"attach against {name}, on the child", f"{gain:.1f}x", gain >= 5, "at least 5x")

    with job([sys.executable, "-c", HUNDRED]) as pid:
        next(_ for _ in rounds_of_waiting() if len(list(descendants(str(pid)))) == 99)
        time.sleep(1)
        command = [FORKCHECK, "attach", str(pid)]
        slowest = max(seconds(command, 0, "each of 100 threads") for _ in range(5))
    check("attach to 100 processes", f"{slowest:.2f} s", slowest < 2, "under 2 s")


def plugin() -> None:
    pytest = ["env", f"FORKCHECK={FORKCHECK}", f"PYTHONPATH={ROOT}/harness/pytest", *PYTEST]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        library = ["cc", "-shared", "-fPIC", "-fopenmp", "-o", "libopenmp.so"]
        seconds([*library, str(FIXTURES / "openmp.c")])
        hanging = [*pytest, *PLUGIN, shutil.copy(FIXTURES / "test_openmp.py", ".")]
        for flags in ("", "-n 2", "--timeout 60"):
            command = [*hanging, *flags.split()]
            slowest = max(seconds(command, 1, "3 failed, 2 passed") for _ in range(3))
            check(f"three blocked tests {flags}", f"{slowest:.1f} s", slowest < 10, "under 10 s")

        healthy = [*pytest, shutil.copy(Path(__file__).with_name("healthy_suite.py"), ".")]
        times = side_by_side({"alone": healthy, "watched": [*healthy, *PLUGIN]}, rounds=15)
    added = ratio(times, "watched", "alone") - 1
    name = f"a healthy suite of {sorted(times['alone'])[7]:.1f} s"
    check(name, f"{added:+.1%}", added < 0.03, "under 3%")
