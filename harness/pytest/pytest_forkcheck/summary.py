"""The section at the end of pytest's output, for what no test's failure shows."""

from __future__ import annotations

from typing import Any

import pytest

from .monitor import FAILING, Note

TESTS_NAMED = 6
HEADINGS = {
    "blocked": "was blocked",
    "crashed": "started a process that crashed",
    "cuda": "had a fault with CUDA",
    "hazard": "forked after CUDA was initialised",
    "refused": "may not have run as it would on a real GPU",
    "left-over": "left a process behind",
}


def abridged(notes: list[Note]) -> list[Note]:
    """Once CUDA is initialised, each test that forks has a hazard. The first is told in full."""
    kept = [note for note in notes if note["kind"] not in ("hazard", "made-up")]
    hazards = [note for note in notes if note["kind"] == "hazard"]
    kept += hazards[:1]
    if others := [note["test"] or "pytest" for note in hazards[1:]]:
        more = f" and {len(others) - TESTS_NAMED} more" if len(others) > TESTS_NAMED else ""
        text = f"also in: {', '.join(others[:TESTS_NAMED])}{more}"
        kept.append({"kind": "warning", "test": "", "text": text})
    return kept


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.notes: list[Note] = []

    def warn(self, text: str) -> None:
        self.notes.append({"kind": "warning", "test": "", "text": text})

    def finish(self, session: pytest.Session) -> None:
        """A worker of xdist sends its notes to the controller."""
        if hasattr(self.config, "workeroutput"):
            self.config.workeroutput["forkcheck"] = self.notes
        elif session.exitstatus == pytest.ExitCode.OK and any(
            note["kind"] in FAILING for note in self.notes
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.notes += getattr(node, "workeroutput", {}).get("forkcheck", [])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.finish(session)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.config.getoption("forkcheck_fake_gpu"):
            self.warn("the GPU was faked")
        if self.notes:
            terminalreporter.section("forkcheck", yellow=True)
        for note in abridged(self.notes):
            if heading := HEADINGS.get(note["kind"]):
                terminalreporter.line(f"{note['test'] or 'pytest'} {heading}", bold=True)
            for line in note["text"].splitlines():
                terminalreporter.line(f"  {line}")
