"""Runs the program, and has it fork while another of its threads holds a lock."""

import os
import sys
import tempfile
import threading
import traceback
from typing import Any, Callable

from common import conclude, finish, new_folder, run_program, start

# The calls that take the lock, the innermost first.
TAKEN_IN: list[tuple[str, str]] = []
# How long the fork and the thread wait for each other.
PATIENCE_SECONDS = 0

is_held, has_forked, is_over = threading.Event(), threading.Event(), threading.Event()


def pause_if_at_site() -> None:
    if is_over.is_set() or threading.get_ident() == threading.main_thread().ident:
        return
    stack = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(2))]
    calls = [(os.path.basename(code.co_filename), code.co_name) for code in stack]
    if [call for call in calls if call[0] != "threading.py"][: len(TAKEN_IN)] == TAKEN_IN:
        is_held.set()
        # A pool forks several times in a row.
        patience: float = PATIENCE_SECONDS
        while has_forked.wait(patience):
            has_forked.clear()
            patience = 1
        is_held.clear()
        is_over.set()


class PausingLock:
    def __init__(self, lock: Any) -> None:
        self.lock = lock

    def acquire(self, *arguments: Any, **keywords: Any) -> Any:
        is_taken = self.lock.acquire(*arguments, **keywords)
        if is_taken:
            pause_if_at_site()
        return is_taken

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.lock, name)


def fork_while_held(fork: Callable[[], int] = os.fork) -> int:
    if not is_over.is_set() and not is_held.wait(PATIENCE_SECONDS):
        is_over.set()
    pid = fork()
    if pid != 0 and is_held.is_set():
        os.write(2, b"It has forked while the lock was held.\n")
        has_forked.set()
    return pid


def main() -> int:
    with tempfile.TemporaryDirectory() as root:
        _, failure = finish(start(new_folder(root), "program"))
    return conclude([failure])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as"]:
        for name in ("Lock", "RLock"):
            make = getattr(threading, name)
            setattr(threading, name, lambda make=make: PausingLock(make()))
        os.fork = fork_while_held
        run_program()
    else:
        sys.exit(main())
