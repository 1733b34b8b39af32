"""Runs `forkcheck check`, with no option, on the plain program of each fault, or of those named.

Each fault's latest result is kept, and the tables of the manual are written from those.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from corpus import FRESH, KNOWN, WORK, Fault, chosen, control_status, keep, kept, run, write_section

# Each section of the manual, its faults, and the share of them that must be found with their cause.
SETS = [("Fresh reports", FRESH["fault"], 0.8), ("Known faults", KNOWN["fault"], 0.9)]
MISSES = {0: "FALSE PASS", 2: "missed: status 2", 3: "missed: a gap"}
CONTROLS = {None: "", 0: "passes", 1: "FALSE ALARM", 3: "has a gap"}


@dataclass
class Score:
    fault: Fault
    status: int
    has_cause: bool
    control_status: int | None

    def result(self) -> str:
        found = "found" if self.has_cause else "found, without its cause"
        return found if self.status == 1 else MISSES.get(self.status, "missed: no end")

    def control(self) -> str:
        return CONTROLS.get(self.control_status, f"status {self.control_status}")


def evidence(report: str, program: str) -> str:
    """The report without the command's own words, which may hold any name."""
    return report.replace(program, "")


def score(fault: Fault) -> Score:
    name, program = fault["name"], fault["program"]
    status, report = run(f"check -- {program}", WORK / f"{name}.check.log")
    names = fault.get("names") or fault["cause"]
    has_cause = status == 1 and all(word in evidence(report, program) for word in names)
    fixed = f"check -- {fault['fixed']}" if "fixed" in fault else None
    scored = Score(fault, status, has_cause, control_status(fixed, WORK / f"{name}.fixed.log"))
    keep(scored, "check.json", f"{scored.result():28} {scored.control()}")
    return scored


def total_of(scores: list[Score]) -> str:
    controls = [scored.control_status for scored in scores if scored.control_status is not None]
    return (
        f"{sum(scored.has_cause for scored in scores)} of {len(scores)} found with their cause; "
        f"false passes: {sum(scored.status == 0 for scored in scores)}; "
        f"controls that exit 1: {controls.count(1)} of {len(controls)}"
    )


def table(faults: list[Fault], scores: list[Score]) -> list[str]:
    by_name = {scored.fault["name"]: scored for scored in scores}
    lines = [
        f"{total_of(scores)}.",
        "",
        "| fault | report | `check` | its control |",
        "|---|---|---|---|",
    ]
    for fault in faults:
        scored = by_name.get(fault["name"])
        absence = f"{fault.get('no_program', 'not run')} | "
        result = f"{scored.result()} | {scored.control()}" if scored else absence
        lines.append(f"| {fault['about']} | {fault.get('report', '')} | {result} |")
    return lines


def main(names: list[str]) -> int:
    is_met = True
    for title, faults, share in SETS:
        with_program = [fault for fault in faults if "program" in fault]
        scores = [score(fault) for fault in chosen(with_program, names)]
        if scores:
            print(f"{title}: {total_of(scores)}")
        is_met &= sum(scored.has_cause for scored in scores) >= share * len(scores)
        is_met &= all(scored.control_status != 1 for scored in scores)
        latest = [Score(**result) for result in kept(with_program, "check.json")]
        if scores:
            write_section(title, table(faults, latest))
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
