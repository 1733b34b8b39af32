"""Makes the Python of a swept command show its locks and its forks.

A sweep saves this file as `sitecustomize.py`, in a folder of its own at the head of `PYTHONPATH`.
"""

from __future__ import annotations

import _thread
import contextlib
import importlib.machinery
import importlib.util
import io
import os
import sys
import threading
from collections.abc import Container
from types import FrameType
from typing import Any

import forkcheck_locks
from forkcheck_locks import Method

# The tracer has a breakpoint on `fstatvfs`, where this descriptor tells of a coming fork.
FORK_MARK = -4242
# How many of the locks that the main thread makes at one place are told apart.
LOCKS_OF_A_PLACE = 16
# In a run that aims the forks of other threads, the main thread's locks are sites too.
SWEEPS_MAIN = os.environ.get("FORKCHECK_SWEEPS_MAIN_THREAD") == "1"


class CommandReporter(forkcheck_locks.LockReporter):
    """Names a lock by where the main thread made it, as that alone is the same in every run."""

    def __init__(self) -> None:
        super().__init__(roots=[])
        self.made_at: dict[str, int] = {}
        # By its id, each lock and its name. While a lock is kept, no other gets its id.
        self.names: dict[int, tuple[object, str]] = {}

    def adopt_process(self) -> None:
        super().adopt_process()
        self.forker = None if SWEEPS_MAIN else self.main

    def listens(self) -> bool:
        if not SWEEPS_MAIN:
            return super().listens()
        has_threads = _thread._count() > 0
        return has_threads and _thread.get_ident() != self.forker and os.getpid() == self.pid

    def after_fork(self) -> None:
        super().after_fork()
        self.forker = None if SWEEPS_MAIN else self.main

    def name_of(self, key: list[str], lock: object) -> str | None:
        return self.names[id(lock)][1] if id(lock) in self.names else None

    def note_made(self, lock: object, caller: FrameType) -> object:
        if _thread.get_ident() == self.main:
            own = forkcheck_locks.telling(self.stack_from(caller))
            place = str([forkcheck_locks.location(frame) for frame in [caller, *own[:2]]])
            self.made_at[place] = self.made_at.get(place, 0) + 1
            if self.made_at[place] <= LOCKS_OF_A_PLACE:
                self.names[id(lock)] = lock, f"{place} {self.made_at[place]}"
        return lock

    def naming(self, make: Method) -> type:
        """Stands in for `threading.Lock` or `RLock`. The first is a class from Python 3.13 on."""
        note_made = self.note_made

        class Maker(type):
            def __call__(cls, *arguments: Any, **keywords: Any) -> object:
                return note_made(make(*arguments, **keywords), sys._getframe(1))

            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(make, type) and isinstance(instance, make)

        return Maker(make.__name__, (), {})

    def inside_buffer(self, transfer: Method, descriptors: Container[int]) -> Method:
        """A buffered file holds its lock while it calls this method of its raw file."""

        def report_and_transfer(file: io.FileIO, *arguments: Any) -> Any:
            if self.listens() and not file.closed and file.fileno() in descriptors:
                self.took("python-buffer", sys._getframe(1), None)
            return transfer(file, *arguments)

        return report_and_transfer

    def on_audit(self, event: str, _: tuple[object, ...]) -> None:
        if event in ("os.fork", "os.forkpty"):
            # Python gives the GIL up for this call, so other threads go on while this one is held.
            with contextlib.suppress(OSError):
                os.fstatvfs(FORK_MARK)
            # The locks that this thread has used so far were not in an at-fork handler.
            self.after_fork()
            if SWEEPS_MAIN:
                self.forker = _thread.get_ident()


def run_users_sitecustomize() -> None:
    """Our folder stays in `sys.path`, from which some programs make their helpers' `PYTHONPATH`."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


reporter = CommandReporter()
for name in ("Lock", "RLock"):
    setattr(threading, name, reporter.naming(getattr(threading, name)))
raw_file = forkcheck_locks.methods_of(io.FileIO)
raw_file["write"] = reporter.inside_buffer(raw_file["write"], range(sys.maxsize))
# Every import reads a file that no child shares, so only the reads of standard input count.
raw_file["readinto"] = reporter.inside_buffer(raw_file["readinto"], [0])
forkcheck_locks.expose(reporter)
sys.addaudithook(reporter.on_audit)
os.register_at_fork(after_in_child=reporter.adopt_process)
run_users_sitecustomize()
