"""Shows a sweep where Python's locks are taken and released.

The tracer has a breakpoint on `statvfs`. Python calls that with the GIL released, so a thread can
be parked there while another forks, and the path carries the message.
"""

from __future__ import annotations

import _imp
import _thread
import gc
import json
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

MARK = "/forkcheck-lock/"
FRAME_LIMIT = 24
# How many locks of the main thread are remembered, and how many are tried at one place.
KNOWN_LIMIT = 10_000
SHARED_LIMIT = 32
# The owner of a lock that no living thread holds.
NO_THREAD = 1
STANDARD = os.path.dirname(os.__file__) + os.sep

Method = Callable[..., Any]


def is_importer(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


def is_standard(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return file.startswith(("<frozen ", STANDARD)) and "-packages" + os.sep not in file


def telling(frames: list[FrameType]) -> list[FrameType]:
    """The frames of the program; or, where it has none, those outside `threading`."""
    own = [frame for frame in frames if not is_standard(frame)]
    return own or [frame for frame in frames if frame.f_globals.get("__name__") != "threading"]


def location(frame: FrameType) -> str:
    """A part of a site's id. The agent's line is fixed, so that editing the agent changes no id."""
    file = os.path.basename(frame.f_code.co_filename)
    return f"{file}:{233 if file == 'forkcheck_agent.py' else frame.f_lineno}"


class LockReporter:
    """Reports the locks of every thread of this process but the main one, which forks."""

    def __init__(self, roots: list[CodeType]) -> None:
        """Stacks end at `roots`, the functions of the agent's second thread."""
        self.roots = roots
        self.adopt_process()
        self.statvfs = os.statvfs
        self.imports: dict[int, int] = {}
        # A lock that the main thread has taken is no compile's own, and is a site by itself.
        self.known: dict[int, object] = {}
        self.shared: dict[str, list[int]] = {}
        # The addresses of the locks that each thread holds, the outermost first.
        self.held: dict[int, list[int]] = {}
        # The lock that each thread is reporting, and so may be parked with.
        self.reported: dict[int, object] = {}
        # Such a lock, if an at-fork handler has waited for it, and whether that has freed it again.
        self.awaited: Any = None
        self.is_freed = False

    def adopt_process(self) -> None:
        self.pid, self.main = os.getpid(), _thread.get_ident()
        # The thread that runs the at-fork handlers.
        self.forker: int | None = self.main

    def name_of(self, key: list[str], lock: object) -> str | None:
        """Tells the locks apart that are taken at one place. None for those that count as one."""
        if id(lock) not in self.known:
            return None
        shared = self.shared.setdefault(str(key), [])
        if id(lock) not in shared:
            shared.append(id(lock))
        return str(min(shared.index(id(lock)), SHARED_LIMIT))

    def listens(self) -> bool:
        return _thread.get_ident() != self.main and os.getpid() == self.pid

    def report(self, event: object) -> None:
        try:
            self.statvfs(MARK + json.dumps(event))
        except OSError:
            pass  # There is no such path.

    def stack_from(self, caller: FrameType) -> list[FrameType]:
        frames: list[FrameType] = []
        frame: FrameType | None = caller
        while frame is not None and frame.f_code not in self.roots:
            if frame.f_code.co_filename != __file__:
                frames.append(frame)
            frame = frame.f_back
        return frames

    def took(self, kind: str, caller: FrameType, lock: object, module: str | None = None) -> None:
        frames = self.stack_from(caller)
        own = telling(frames)
        if not own:
            return  # A thread's own start and end, or the agent's.
        # A lock in a helper may be another lock for each caller.
        keys = frames[:1] if kind == "import-lock" else [] if module else frames[:1] + own[:2]
        key = [location(at) for at in keys]
        if (name := self.name_of(key, lock)) is not None:
            key.append(name)
        stack = [
            {"function": at.f_code.co_name, "file": at.f_code.co_filename, "line": at.f_lineno}
            for at in frames
            if not (module and is_importer(at))
        ]
        held = self.held.setdefault(_thread.get_ident(), []) if lock is not None else []
        if lock is not None:
            held[:] = [*held[-FRAME_LIMIT:], id(lock)]
        stack = stack[:FRAME_LIMIT]
        event = {"kind": kind, "key": key, "module": module, "frames": stack, "held": held}
        self.reported[_thread.get_ident()] = lock
        self.report({"taken": event})
        del self.reported[_thread.get_ident()]

    def note_handler(self, arguments: tuple[Any, ...], frees: bool) -> None:
        """Follows the forker, which uses a parked thread's lock only in an at-fork handler."""
        if arguments and _thread.get_ident() == self.forker:
            if any(arguments[0] is lock for lock in [self.awaited, *self.reported.values()]):
                self.awaited, self.is_freed = arguments[0], frees

    def before_fork(self) -> None:
        if self.is_freed:
            self.report("drained")

    def after_fork(self) -> None:
        self.awaited, self.is_freed = None, False

    def after_fork_in_child(self) -> None:
        """Leaves a freed lock as a thread would that took it again just before the fork."""
        lock = self.awaited if self.is_freed else None
        self.reported.clear()
        self.after_fork()
        if isinstance(lock, _thread.LockType):
            lock.acquire(False)
        elif lock is not None:
            lock._acquire_restore((1, NO_THREAD))

    def taking(self, kind: str, acquire: Method) -> Method:
        def take(*arguments: Any, **keywords: Any) -> Any:
            self.note_handler(arguments, frees=False)
            taken = acquire(*arguments, **keywords)
            # The importer's own small locks are the parts of a module's lock.
            if taken is not False and self.listens():
                caller = sys._getframe(1)
                if kind == "import-lock" or not is_importer(caller):
                    self.took(kind, caller, arguments[0] if arguments else None)
            elif arguments and len(self.known) < KNOWN_LIMIT and _thread.get_ident() == self.main:
                self.known[id(arguments[0])] = arguments[0]
            return taken

        return take

    def releasing(self, release: Method) -> Method:
        def give_up(*arguments: Any) -> Any:
            result = release(*arguments)
            self.note_handler(arguments, frees=True)
            # Any thread may release a plain lock.
            for held in list(self.held.values()):
                if arguments and id(arguments[0]) in held:
                    held.remove(id(arguments[0]))
            if self.listens():
                self.report("released")
            return result

        return give_up

    def watch_modules(self, lock_type: Any) -> None:
        """An import within an import is no new site: a child stops at the outer one."""
        acquire, release = lock_type.acquire, lock_type.release

        def take(lock: Any) -> Any:
            taken, thread = acquire(lock), _thread.get_ident()
            self.imports[thread] = self.imports.get(thread, 0) + 1
            if self.imports[thread] == 1 and self.listens():
                self.took("module-lock", sys._getframe(1), None, lock.name)
            return taken

        def give_up(lock: Any) -> None:
            release(lock)
            self.imports[_thread.get_ident()] = self.imports.get(_thread.get_ident(), 1) - 1

        lock_type.acquire, lock_type.release = take, give_up


def methods_of(builtin_type: type) -> dict[str, Method]:
    """Such a type refuses `setattr`, but the garbage collector knows its table of methods."""
    methods: dict[str, Method] = gc.get_referents(builtin_type.__dict__)[0]
    return methods


def expose(reporter: LockReporter) -> None:
    """Wraps the methods of the lock types themselves, so every lock is seen and none changes."""
    for kind, lock_type in (("python-lock", _thread.LockType), ("python-rlock", _thread.RLock)):
        methods = methods_of(lock_type)
        for name in ("acquire", "__enter__"):
            methods[name] = reporter.taking(kind, methods[name])
        for name in ("release", "__exit__"):
            methods[name] = reporter.releasing(methods[name])
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    # Registered before the subject's handlers, these run last before a fork and first after it.
    os.register_at_fork(
        before=reporter.before_fork,
        after_in_parent=reporter.after_fork,
        after_in_child=reporter.after_fork_in_child,
    )
    _imp.acquire_lock = reporter.taking("import-lock", _imp.acquire_lock)
    _imp.release_lock = reporter.releasing(_imp.release_lock)
    reporter.watch_modules(sys.modules["_frozen_importlib"]._ModuleLock)
