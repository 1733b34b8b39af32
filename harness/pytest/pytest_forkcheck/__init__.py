"""forkcheck's pytest plugin. Without `--forkcheck`, it adds its options and does nothing else."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("forkcheck")
    group.addoption(
        "--forkcheck",
        action="store_true",
        help="fail a test that a deadlock blocks, with a diagnosis; collect forkcheck.toml's cases",
    )
    group.addoption(
        "--forkcheck-patience",
        metavar="TIME",
        default="15s",
        help="how long a process may be stuck while its test could still go on (default: 15s)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_forkcheck: neither trace nor judge the test's processes")
    if config.getoption("forkcheck"):
        if int(pytest.__version__.split(".")[0]) < 7:
            raise pytest.UsageError(f"--forkcheck needs pytest 7, and this is {pytest.__version__}")
        from . import cases, hooks, summary

        config.pluginmanager.register(cases, "forkcheck-cases")
        notes = summary.Summary(config)
        config.pluginmanager.register(notes, "forkcheck-summary")
        config.pluginmanager.register(hooks.Hooks(config, notes), "forkcheck-hooks")
