"""Runs each known fault, or those that are named, with the command that suits it best.

Each fault's latest result is kept. Once all have one, the table of the manual is written from them.
"""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass

from corpus import KNOWN, ROOT, WORK, Fault, chosen, control_status, keep, kept, run, write_section


@dataclass
class Score:
    fault: Fault
    is_found: bool
    has_cause: bool
    control_status: int | None
    seconds: float

    def result(self) -> str:
        found = "found" if self.has_cause else "found, without its cause"
        controls = {
            None: "",
            0: "; its control passes",
            1: "; FALSE ALARM",
            3: "; its control has a gap",
        }
        control = controls.get(self.control_status, "; its control did not run")
        return (found if self.is_found else "MISSED") + control


def score(fault: Fault) -> Score:
    began, name = time.perf_counter(), fault["name"]
    status, report = run(fault["faulty"], WORK / f"{name}.log")
    is_found = status == 1 and fault["finding"] in report
    has_cause = is_found and all(words in report for words in fault["cause"])
    control = control_status(fault.get("control"), WORK / f"{name}.control.log")
    scored = Score(fault, is_found, has_cause, control, time.perf_counter() - began)
    keep(scored, "json", f"{scored.result():40} {scored.seconds:5.0f} s")
    return scored


def total_of(scores: list[Score]) -> str:
    controls = [scored.control_status for scored in scores if scored.control_status is not None]
    return (
        f"{sum(scored.is_found for scored in scores)} of {len(scores)} faults found, "
        f"{sum(scored.has_cause for scored in scores)} with their cause, and "
        f"{controls.count(1)} false alarms on {len(controls)} controls, "
        f"in {sum(scored.seconds for scored in scores) / 60:.0f} minutes"
    )


def write_table(scores: list[Score]) -> None:
    rows = ["| fault | report | `forkcheck ...` | result |", "|---|---|---|---|"]
    for scored in scores:
        about, report, line = (scored.fault.get(key, "") for key in ("about", "report", "faulty"))
        rows.append(f"| {about} | {report} | `{line}` | {scored.result()} |")
    write_section("The best command", [f"{total_of(scores)}.", "", *rows])


def main(names: list[str]) -> int:
    scores = [score(fault) for fault in chosen(KNOWN["fault"], names)]
    explained = sum(scored.has_cause for scored in scores)
    print(f"{total_of(scores)}\nEach command's output is in {WORK.relative_to(ROOT)}.")
    latest = [Score(**result) for result in kept(KNOWN["fault"], "json")]
    if len(latest) == len(KNOWN["fault"]):
        write_table(latest)
    controls_pass = all(scored.control_status in (None, 0, 3) for scored in scores)
    return 0 if controls_pass and explained >= 0.9 * len(scores) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
