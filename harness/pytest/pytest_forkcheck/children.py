"""Keeps a handler of SIGCHLD from raising over a process that the monitor has killed.

torch's DataLoader has such a handler. Its exception could come anywhere, and end pytest itself.
"""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable
from types import FrameType


class Quiet:
    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        with contextlib.suppress(Exception):
            self.handler(number, frame)


def silence_handler() -> None:
    handler = signal.getsignal(signal.SIGCHLD)
    if callable(handler) and not isinstance(handler, Quiet):
        signal.signal(signal.SIGCHLD, Quiet(handler))


def restore_handler() -> None:
    handler = signal.getsignal(signal.SIGCHLD)
    if isinstance(handler, Quiet):
        signal.signal(signal.SIGCHLD, handler.handler)
