"""Tells the monitor which test runs, and fails a test that the monitor finds blocked."""

from __future__ import annotations

import argparse
import signal
import threading
import time
import traceback
from collections.abc import Generator
from types import FrameType
from typing import Any

import pytest

from . import children, cuda, doubts
from .journal import Journal
from .monitor import FAILING, HAS_NOTES, Monitor, Note
from .summary import Summary

SUMMARISED = ("crashed", "hazard", "fake-gpu", "refused")
EARLY_MONITOR = pytest.StashKey[Monitor]()


def start_monitor(config: pytest.Config, options: argparse.Namespace) -> Monitor:
    if options.forkcheck_fake_gpu:
        cuda.fake_gpu(config, options)
    flags = [f"--patience={options.forkcheck_patience}", *cuda.monitor_flags(options)]
    # With `-p no:terminal` there is no such option.
    if getattr(options, "verbose", 0) > 1:
        flags.append("--verbose")
    return Monitor(flags)


def watch_conftests(config: pytest.Config, options: argparse.Namespace) -> None:
    """Where CUDA matters, the monitor starts early, as a conftest may initialise it."""
    if cuda.is_asked_for(options) or cuda.has_gpu():
        monitor = config.stash[EARLY_MONITOR] = start_monitor(config, options)
        config.add_cleanup(monitor.close)


def can_fail_here(frame: FrameType | None) -> bool:
    """Whether pytest would report an exception from this frame as a failure, and go on."""
    return any(
        (caller.f_globals.get("__name__"), caller.f_code.co_name) == ("_pytest.runner", "from_call")
        for caller, _ in traceback.walk_stack(frame)
    )


def fail_with(report: pytest.TestReport, note: Note, item: pytest.Item | None) -> None:
    report.outcome, report.longrepr = "failed", note["text"]
    vars(report).pop("wasxfail", None)
    # From an exception, pytest also takes the line of its short summary.
    if item is not None:
        try:
            pytest.fail(note["text"], pytrace=False)
        except pytest.fail.Exception:
            report.longrepr = item.repr_failure(pytest.ExceptionInfo.from_current())


class Hooks:
    """Starts a monitor in each process that runs tests."""

    def __init__(self, config: pytest.Config, summary: Summary) -> None:
        self.config = config
        self.summary = summary

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        plugins, options = self.config.pluginmanager, self.config.option
        monitor = self.config.stash.get(EARLY_MONITOR, None)
        if plugins.has_plugin("dsession") or (
            options.collectonly and not cuda.is_asked_for(options)
        ):
            if monitor:
                self.summary.notes += monitor.leave()
            return
        monitor = monitor or start_monitor(self.config, options)
        plugins.register(MonitoredTests(monitor, self.summary), "forkcheck-monitored")


class MonitoredTests:
    def __init__(self, monitor: Monitor, summary: Summary) -> None:
        self.monitor = monitor
        self.summary = summary
        # The notes that no report has taken yet.
        self.pending: list[Note] = []
        # The faults that no failure has shown. A rerun drops one, and it then fails the session.
        self.unshown: list[Note] = []
        self.item: pytest.Item | None = None
        self.doubts = doubts.Doubts()
        self.journal = Journal(monitor, summary.config)
        self.earlier_handler = None
        if threading.current_thread() is threading.main_thread():
            self.earlier_handler = signal.signal(signal.SIGURG, self.interrupt)
        self.summary.notes += monitor.notes("begin")

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        children.silence_handler()
        notes = self.monitor.notes("notes")
        self.pending += notes
        blocked = [note for note in notes if note["kind"] == "blocked"]
        if blocked and can_fail_here(frame):
            pytest.fail(blocked[0]["text"], pytrace=False)
        if not blocked and callable(self.earlier_handler):
            self.earlier_handler(number, frame)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        children.restore_handler()
        # What no report has taken is not about this test.
        if self.monitor.board[HAS_NOTES]:
            self.pending += self.monitor.notes("notes")
        self.summary.notes += self.pending + self.unshown
        self.pending, self.unshown = [], []
        self.item = item
        self.doubts.begin()
        is_exempt = item.get_closest_marker("no_forkcheck") is not None
        self.monitor.begin_test(item.nodeid, is_exempt)

    @pytest.hookimpl(hookwrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self) -> Generator[None, None, None]:
        """The timer of pytest-timeout can wake a test, but only to fail it."""
        yield
        timers = [t for t in threading.enumerate() if t.name.startswith("pytest_timeout")]
        left, _ = signal.getitimer(signal.ITIMER_REAL)
        deadline = time.monotonic_ns() + int(left * 1e9) if left and not timers else 0
        self.monitor.set_timer((timers[-1].native_id or 0) if timers else 0, deadline)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self.monitor.set_timer(0, 0)

    # As the outermost wrapper, this has the last word over `unittest`, `skip` and `xfail`.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        outcome = yield
        if call.excinfo is None and not self.pending and not self.monitor.board[HAS_NOTES]:
            return
        notes = self.pending + self.monitor.notes("notes" if call.excinfo is None else "failed")
        self.pending = []
        if outcome.excinfo is not None:
            self.unshown += [note for note in notes if note["kind"] in FAILING]
            return
        report: pytest.TestReport = outcome.get_result()
        # A blocked test may have caught the failure, or have met another one while it cleaned up.
        has_failed = call.excinfo is not None and call.excinfo.errisinstance(Exception)
        kinds = ("blocked",) if has_failed and report.failed else FAILING
        failure = next((note for kind in kinds for note in notes if note["kind"] == kind), None)
        if failure:
            fail_with(report, failure, item)
        self.doubts.take(notes)
        if report.failed and (reason := self.doubts.reason_for(item)):
            doubts.skip(report, item.location[1], reason)
        for note in notes:
            if note["kind"] not in ("blocked", "made-up") and note is not failure:
                item.add_report_section(call.when, "forkcheck", note["text"] + "\n")
                item.user_properties.append((f"forkcheck-{note['kind']}", note["text"]))
                report.sections.append((f"Captured forkcheck {call.when}", note["text"] + "\n"))
                report.user_properties.append(item.user_properties[-1])
        self.summary.notes += [note for note in notes if note["kind"] in SUMMARISED]
        self.unshown += [note for note in notes if note is failure or note["kind"] == "cuda"]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Under pytest-forked, a fork of this process made the report, and it had no notes.
        blocked = self.take_blocked() if report.when != "setup" else []
        if blocked:
            fail_with(report, blocked[0], self.item)
            # The report of a fork that was killed has no phase, and JUnit would call it an error.
            if report.when != "teardown":
                report.when = "call"
        if report.failed and self.unshown:
            shown = "".join([report.longreprtext, *(text for _, text in report.sections)])
            self.unshown = [note for note in self.unshown if note["text"] not in shown]
        self.journal.add(report)

    def take_blocked(self) -> list[Note]:
        blocked = [note for note in self.pending if note["kind"] == "blocked"]
        self.pending = [note for note in self.pending if note["kind"] != "blocked"]
        return blocked

    def take_doubt(self) -> str | None:
        notes = self.monitor.notes("notes") if self.monitor.board[HAS_NOTES] else []
        self.pending += notes
        return self.doubts.take(notes)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, None, None]:
        yield
        if fixturedef.scope != "function" and (reason := self.take_doubt()):
            self.doubts.of_fixtures[fixturedef.argname] = reason

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        self.doubts.begin()
        report: pytest.CollectReport = (yield).get_result()
        if reason := self.take_doubt():
            self.doubts.of_modules[report.nodeid] = reason
            if report.failed and not self.doubts.has_finding:
                doubts.skip(report, None, reason)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # A module that was blocked while it was imported has its diagnosis in this report.
        if report.failed:
            self.take_blocked()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.summary.notes += self.pending + self.unshown + self.monitor.finish()
        children.restore_handler()
        if self.earlier_handler is not None:
            signal.signal(signal.SIGURG, self.earlier_handler)
        if self.monitor.failure:
            self.summary.warn(
                f"the monitor was lost, and later tests ran unwatched: {self.monitor.failure}"
            )
        if self.monitor.untraced:
            self.summary.warn(
                f"there were no stacks, and crashes were not seen: {self.monitor.untraced}"
            )
        self.summary.finish(session)
