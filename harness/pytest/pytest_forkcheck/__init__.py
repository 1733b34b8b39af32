"""forkcheck's pytest plugin. Unless one of its options is given, it does nothing."""

from __future__ import annotations

import argparse
from collections.abc import Generator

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
    group.addoption(
        "--forkcheck-fake-gpu",
        action="store_true",
        help="give the tests a faked GPU, which computes nothing; implies --forkcheck",
    )
    group.addoption(
        "--forkcheck-gpu-arch",
        metavar="ARCH",
        default="sm_90",
        help="the faked GPU's architecture: sm_80, sm_90 or sm_100 (default: sm_90)",
    )
    group.addoption(
        "--forkcheck-gpus",
        metavar="N",
        default="1",
        help="how many devices the faked GPU shows (default: 1)",
    )
    group.addoption(
        "--forkcheck-deny",
        metavar="KIND",
        action="append",
        default=[],
        help="fail on cuda-init, or on hazards (a fork after it); implies --forkcheck",
    )


def is_on(options: argparse.Namespace) -> bool:
    if not (options.forkcheck or options.forkcheck_fake_gpu or options.forkcheck_deny):
        return False
    if int(pytest.__version__.split(".")[0]) < 7:
        raise pytest.UsageError(f"--forkcheck needs pytest 7, and this is {pytest.__version__}")
    return True


# As the outermost wrapper, this runs before pytest captures the monitor's standard error.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    options = early_config.known_args_namespace
    if is_on(options):
        from . import hooks

        hooks.watch_conftests(early_config, options)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_forkcheck: neither trace nor judge the test's processes")
    if is_on(config.option):
        from . import cases, hooks, summary

        config.pluginmanager.register(cases, "forkcheck-cases")
        notes = summary.Summary(config)
        config.pluginmanager.register(notes, "forkcheck-summary")
        config.pluginmanager.register(hooks.Hooks(config, notes), "forkcheck-hooks")
