"""The connection to the monitor, a process that traces this one and all that it starts."""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import socket
import struct
import subprocess
import tempfile
from typing import Any, ClassVar, Literal, TypedDict

import pytest

from . import program

PR_SET_PTRACER = 0x59616D61
# The monitor answers at once unless it is taking stacks, so this only bounds a fault of its own.
ANSWER_SECONDS = 60

# The shared memory, as `front/pytest/board.rs` reads it. The journal follows it in its file.
BOARD_SIZE = 1024
HAS_NOTES = 0
IS_EXEMPT = 1
# The id of the timer's thread, and the alarm's deadline.
TIMER, TIMER_OFFSET = struct.Struct("=iQ"), 4
NAME, NAME_OFFSET = struct.Struct("1007s"), 16


# The kinds of note that fail their test.
FAILING = ("blocked", "cuda")


class Note(TypedDict):
    kind: Literal[
        "blocked",
        "stuck",
        "crashed",
        "left-over",
        "cuda",
        "hazard",
        "fake-gpu",
        "made-up",
        "refused",
        "warning",
    ]
    test: str
    text: str


class Monitor:
    # The connections that keep monitors watching after their sessions. They close at the exit.
    kept_descriptors: ClassVar[list[int]] = []

    def __init__(self, flags: list[str]) -> None:
        self.dismiss_earlier_monitors()
        self.runner = os.getpid()
        self.is_asking = False
        # Why the monitor no longer answers.
        self.failure: str | None = None
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(ANSWER_SECONDS)
        self.answers = self.socket.makefile("rb")
        words = [program.path(), "pytest", "monitor", f"--runner={self.runner}", *flags]
        with theirs, contextlib.ExitStack() as stack:
            self.file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            self.file.write(bytes(BOARD_SIZE))
            self.board = mmap.mmap(self.file.fileno(), BOARD_SIZE)
            subprocess.run(words, stdin=theirs.fileno(), stdout=self.file, start_new_session=True)
            stack.pop_all()
        pid = self.answers.readline()
        if not pid:
            self.close()
            raise pytest.UsageError("forkcheck could not start, for the reason above")
        # Yama's scope 1 asks for this. Without Yama the call fails, and is not needed.
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(int(pid)), 0, 0, 0)
        state = self._ask("trace")
        if state["refusal"]:
            self.close()
            raise pytest.UsageError(f"forkcheck may not look into pytest: {state['refusal']}")
        self.untraced: str | None = state["untraced"]

    @classmethod
    def dismiss_earlier_monitors(cls) -> None:
        """A process has one tracer, and a program may call `pytest.main` again."""
        while cls.kept_descriptors:
            with (
                contextlib.suppress(OSError),
                socket.socket(fileno=cls.kept_descriptors.pop()) as old,
            ):
                old.settimeout(ANSWER_SECONDS)
                old.shutdown(socket.SHUT_WR)
                old.recv(1)

    def begin_test(self, name: str, is_exempt: bool) -> None:
        self.board[IS_EXEMPT] = is_exempt
        NAME.pack_into(self.board, NAME_OFFSET, name.encode(errors="replace"))

    def append(self, line: bytes) -> None:
        """Adds to the journal. A full disk must not fail a test."""
        if os.getpid() == self.runner and not self.file.closed:
            with contextlib.suppress(OSError):
                self.file.write(line)

    def set_timer(self, thread_id: int, deadline_ns: int) -> None:
        TIMER.pack_into(self.board, TIMER_OFFSET, thread_id, deadline_ns)

    def notes(self, request: Literal["begin", "notes", "failed", "finish", "leave"]) -> list[Note]:
        """What has happened since the last call. A fork of this process gets nothing."""
        if self.is_asking or self.failure or os.getpid() != self.runner:
            return []
        self.is_asking = True
        try:
            notes: list[Note] = self._ask(request)
            return notes
        except (OSError, ValueError) as error:
            self.failure = repr(error)
            return []
        finally:
            self.is_asking = False

    def _ask(self, request: str) -> Any:
        self.socket.sendall(f"{request}\n".encode(), socket.MSG_NOSIGNAL)
        return json.loads(self.answers.readline())

    def leave(self) -> list[Note]:
        """Waits until the monitor has gone, and has left every process as it is."""
        notes = self.notes("leave")
        self.answers.read()
        self.close()
        return notes

    def finish(self) -> list[Note]:
        """Ends the session. The monitor stays if a left-over process could still block the exit."""
        notes = self.notes("finish")
        if any(note["kind"] == "left-over" for note in notes):
            self.kept_descriptors.append(os.dup(self.socket.fileno()))
        self.close()
        return notes

    def close(self) -> None:
        self.file.close()
        self.answers.close()
        self.socket.close()


# A fork that runs pytest itself must not dismiss its parent's monitor.
os.register_at_fork(after_in_child=Monitor.kept_descriptors.clear)
