"""Skips a test that fails after the faked GPU has made up a value or refused a call."""

from __future__ import annotations

import pytest

from .monitor import Note

KINDS = ("made-up", "refused")
# The kinds of note that are forkcheck's own findings, and that nothing excuses.
FINDINGS = ("blocked", "stuck", "crashed", "cuda")


class Doubts:
    """What was made up or refused for the current test, and for what several tests share."""

    def __init__(self) -> None:
        self.of_test: str | None = None
        self.has_finding = False
        self.of_fixtures: dict[str, str] = {}
        self.of_modules: dict[str, str] = {}

    def begin(self) -> None:
        self.of_test, self.has_finding = None, False

    def take(self, notes: list[Note]) -> str | None:
        """Returns the reason that these notes give, if any."""
        self.has_finding |= any(note["kind"] in FINDINGS for note in notes)
        reasons = [note["text"] for note in notes if note["kind"] in KINDS]
        self.of_test = reasons[-1] if reasons else self.of_test
        return reasons[-1] if reasons else None

    def reason_for(self, item: pytest.Item) -> str | None:
        shared = [self.of_fixtures.get(name) for name in getattr(item, "fixturenames", ())]
        shared.append(self.of_modules.get(item.nodeid.split("::")[0]))
        return None if self.has_finding else next(filter(None, [self.of_test, *shared]), None)


def skip(report: pytest.TestReport | pytest.CollectReport, line: int | None, reason: str) -> None:
    report.outcome = "skipped"
    report.longrepr = (report.fspath, (line or 0) + 1, f"Skipped: forkcheck: {reason}")
