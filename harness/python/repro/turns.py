"""Runs copies of the program on one empty cache, and has them take turns at chosen calls."""

from __future__ import annotations

import builtins
import fnmatch
import io
import os
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable

from common import conclude, finish, new_folder, run_program, send, start

# Each rank here runs until its next pause or its end.
TURNS: list[int] = []
# Each is a rank, "before" or "after", a call, a path, and which such call it is.
PAUSES: list[tuple[int, str, str, str, int]] = []
# The rank that is killed at its last pause.
KILLED_RANK: int | None = None
# How many processes use the cache afterwards.
LATER_PROCESSES = 0
WORLD_SIZE = 0
# A rank may wait for a lock of one that pauses, so a turn ends after this long.
PATIENCE_SECONDS = 0

FUNCTIONS = {
    "open": [(builtins, "open"), (io, "open"), (os, "open")],
    "stat": [(os, "stat"), (os, "lstat"), (os, "access")],
    "rename": [(os, "rename"), (os, "replace")],
    "unlink": [(os, "unlink"), (os, "remove")],
}


def matches(path: object, pattern: str) -> bool:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return False
    parts = os.path.abspath(os.fsdecode(path)).split("/")
    return all(map(fnmatch.fnmatchcase, reversed(parts), reversed(pattern.split("/"))))


def pause_at(when: str, call: str, pattern: str, nth: int) -> None:
    paths_seen = []

    def pausing(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            paths = [path for path in arguments[:2] if matches(path, pattern)][:1]
            paths_seen.extend(paths)
            is_due = paths and len(paths_seen) == nth
            if is_due and when == "before":
                os.kill(os.getpid(), signal.SIGSTOP)
            try:
                return function(*arguments, **keywords)
            finally:
                if is_due and when == "after":
                    os.kill(os.getpid(), signal.SIGSTOP)

        return wrapper

    for module, name in FUNCTIONS.get(call, [(os, call)]):
        setattr(module, name, pausing(getattr(module, name)))


def start_rank(folder: str, rank: int, pauses: bool) -> subprocess.Popen[str]:
    role = str(rank) if pauses else "program"
    return start(folder, role, RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(WORLD_SIZE))


def await_pause_or_end(process: subprocess.Popen[str]) -> None:
    changes = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not os.waitid(os.P_PID, process.pid, changes) and time.monotonic() < deadline:
        time.sleep(0.01)


def take_turns(folder: str) -> list[tuple[str, str]]:
    ranks: dict[int, subprocess.Popen[str]] = {}
    for turn, rank in enumerate(TURNS):
        if rank not in ranks:
            ranks[rank] = start_rank(folder, rank, pauses=True)
        send(ranks[rank], signal.SIGCONT)
        await_pause_or_end(ranks[rank])
        if rank == KILLED_RANK and rank not in TURNS[turn + 1 :]:
            send(ranks[rank], signal.SIGKILL)
            finish(ranks.pop(rank))
    # On another release, a rank may have pauses left.
    for _ in PAUSES:
        for process in ranks.values():
            send(process, signal.SIGCONT)
        for process in ranks.values():
            await_pause_or_end(process)
    return [finish(process) for process in ranks.values()]


def main() -> int:
    with tempfile.TemporaryDirectory() as root:
        alone = [finish(start_rank(new_folder(root), 0, pauses=False)) for _ in range(2)]
        if alone[0][1]:
            print(f"{alone[0][1]}\nThe program fails by itself here.")
            return 2
        folder = new_folder(root)
        ends = take_turns(folder)
        ends += [finish(start_rank(folder, 0, pauses=False)) for _ in range(LATER_PROCESSES)]
    failures = [failure for _, failure in ends]
    if alone[0] == alone[1]:
        usual = alone[0][0]
        others = [output for output, failure in ends if output != usual and not failure]
        failures += [f"it printed {output!r}, and not {usual!r}" for output in others]
    return conclude(failures)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as"]:
        for rank, when, call, pattern, nth in PAUSES:
            if str(rank) == sys.argv[2]:
                pause_at(when, call, pattern, nth)
        run_program()
    else:
        sys.exit(main())
