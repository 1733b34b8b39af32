"""Collects the cases of a `forkcheck.toml` as tests. A known finding is a strict xfail."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from . import cuda, program


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name != "forkcheck.toml":
        return None
    return ProjectFile.from_parent(parent, path=file_path)


def ask(node: pytest.Item | pytest.File, *words: str) -> Any:
    command = [program.path(), "pytest", "cases", *words, *cuda.device_flags(node.config.option)]
    done = subprocess.run(
        command, cwd=node.path.parent, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode != 0:
        pytest.fail(done.stderr, pytrace=False)
    return json.loads(done.stdout)


class ProjectFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        for name in ask(self):
            case = Case.from_parent(self, name=name)
            # forkcheck traces the processes of a case itself, and a process has one tracer at most.
            case.add_marker("no_forkcheck")
            yield case


class Case(pytest.Item):
    def runtest(self) -> None:
        result = ask(self, f"--run={self.name}")
        if result["standing"] == "skipped":
            pytest.skip(result["detail"])
        if result["standing"] == "unexpected-pass":
            pytest.fail(f"[XPASS(strict)] {result['text']}", pytrace=False)
        if result["standing"] not in ("passed", "known"):
            pytest.fail(result["text"], pytrace=False)
        if result["denied"]:
            pytest.fail(result["denied"], pytrace=False)
        if result["standing"] == "known":
            pytest.xfail("; ".join(result["known"]))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
