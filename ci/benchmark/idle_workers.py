"""Starts 128 idle workers, and prints one figure: `idle_workers.py pool|parked commands|rest`."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

WORKERS = 128
# Few, so that a cost that `watch` has only once shows too.
COMMANDS = 200


def time_commands() -> float:
    """The seconds that the first short commands take."""
    began = time.perf_counter()
    for _ in range(COMMANDS):
        subprocess.run("/bin/true", check=True)
    return time.perf_counter() - began


def parents_share() -> float:
    """The share of a core that the parent, which is the keeper, uses while nothing happens."""
    seconds, statistics = 20, Path(f"/proc/{os.getppid()}/schedstat")
    before = int(statistics.read_text().split()[0])
    time.sleep(seconds)
    return (int(statistics.read_text().split()[0]) - before) / 1e9 / seconds


fork = multiprocessing.get_context("fork")
if sys.argv[1] == "pool":
    pool = fork.Pool(WORKERS)
else:
    for _ in range(WORKERS):
        fork.Process(target=threading.Event().wait, daemon=True).start()
print(time_commands() if sys.argv[2] == "commands" else parents_share())
