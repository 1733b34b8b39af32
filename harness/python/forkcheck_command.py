"""Makes the Python of a swept command show its locks and its forks.

A sweep saves this file as `sitecustomize.py`, in a folder of its own at the head of `PYTHONPATH`.
"""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import sys

import forkcheck_locks

# The tracer has a breakpoint on `fstatvfs`, and takes a call with this descriptor for a coming fork.
FORK_MARK = -4242
# How many locks are told apart at one place. The rest count as one.
LOCKS_OF_A_PLACE = 3


class CommandReporter(forkcheck_locks.LockReporter):
    def number_of(self, key: list[str], lock: object) -> int | None:
        """Goes by the order at the place, as what the main thread has taken depends on timing."""
        numbers = self.shared.setdefault(str(key), [])
        if id(lock) not in numbers and len(numbers) < LOCKS_OF_A_PLACE:
            numbers.append(id(lock))
            # While the lock is kept, no other gets its id.
            self.known[id(lock)] = lock
        return numbers.index(id(lock)) if id(lock) in numbers else LOCKS_OF_A_PLACE

    def on_audit(self, event: str, _: tuple[object, ...]) -> None:
        if event in ("os.fork", "os.forkpty"):
            # Python gives the GIL up for this call, so the other threads go on while this one is held.
            with contextlib.suppress(OSError):
                os.fstatvfs(FORK_MARK)
            # Until now, the main thread has used locks for the program and not in an at-fork handler.
            self.after_fork()


def run_users_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


reporter = CommandReporter(roots=[])
forkcheck_locks.expose(reporter)
sys.addaudithook(reporter.on_audit)
os.register_at_fork(after_in_child=reporter.adopt_process)
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
run_users_sitecustomize()
