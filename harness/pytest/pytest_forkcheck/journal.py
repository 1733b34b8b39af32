"""Keeps the results so far where the monitor finds them, should it have to kill pytest."""

from __future__ import annotations

import json
import os

import pytest

from .monitor import Monitor

TEXT_LIMIT = 20_000


class Journal:
    """Lines of JSON, as `front/pytest/journal.rs` reads them: the JUnit file, and then results."""

    def __init__(self, monitor: Monitor, config: pytest.Config) -> None:
        self.monitor = monitor
        # The controller of xdist outlives its workers, and writes the file itself.
        path = None if hasattr(config, "workerinput") else getattr(config.option, "xmlpath", None)
        if path:
            path = os.path.expanduser(os.path.expandvars(path))
            path = os.path.join(config.invocation_params.dir, path)
        self.keeps_passes = bool(path)
        self.write(path)

    def write(self, entry: object) -> None:
        self.monitor.append(json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n")

    def add(self, report: pytest.TestReport) -> None:
        is_result = report.skipped or report.passed and report.when == "call"
        if report.failed or is_result and self.keeps_passes:
            entry = {"test": report.nodeid, "outcome": report.outcome, "seconds": report.duration}
            self.write({**entry, "text": report.longreprtext[-TEXT_LIMIT:]})
