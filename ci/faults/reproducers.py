"""Asks for a reproducer of each fault, or of those named, and runs it with no forkcheck."""

from __future__ import annotations

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from corpus import FRESH, KNOWN, WORK, Fault, chosen, keep, kept, prepare, run, write_section

TRIES = 10
WANTED = 20
FAULTS = [fault for fault in KNOWN["fault"] + FRESH["fault"] if "program" in fault]


@dataclass
class Score:
    fault: Fault
    # In how many tries the script showed its fault; `None` if there is no script.
    shown: int | None
    fixed_status: int | None

    def is_good(self) -> bool:
        return self.shown == TRIES and self.fixed_status in (None, 0)

    def result(self) -> str:
        fixed = "" if self.fixed_status is None else f"exits {self.fixed_status}"
        return "none | " if self.shown is None else f"{self.shown} of {TRIES} | {fixed}"


def first_script(fault: Fault) -> Path | None:
    """The script for the first finding of the fault's best command, or else of `check`."""
    folder: Path = WORK / "reproducers" / fault["name"]
    best = [fault["faulty"]] if "faulty" in fault else []
    for line in [*best, f"check -- {fault['program']}"]:
        shutil.rmtree(folder, ignore_errors=True)
        command, _, rest = line.partition(" ")
        if command == "watch":
            continue
        run(f"{command} --repro {folder} {rest}", WORK / f"{fault['name']}.repro.log")
        scripts = sorted(folder.glob("*/repro.py"), key=lambda script: script.stat().st_mtime)
        if scripts:
            return scripts[0]
    return None


def run_script(script: Path, program: str) -> subprocess.CompletedProcess[bytes]:
    """Runs a script with the Python of a corpus's program. The script bounds its own time."""
    prepare(program)
    line = [program.split()[0], str(script)]
    return subprocess.run(line, cwd=WORK, capture_output=True, timeout=900)


def shows_fault(script: Path, program: str) -> bool:
    """A script that fails by itself exits 1 too, but does not end with these words."""
    done = run_script(script, program)
    return done.returncode == 1 and done.stdout.endswith(b"The fault shows.\n")


def score(fault: Fault) -> Score:
    script, scored = first_script(fault), Score(fault, None, None)
    if script:
        scored.shown = sum(shows_fault(script, fault["program"]) for _ in range(TRIES))
        if "fixed" in fault:
            scored.fixed_status = run_script(script, fault["fixed"]).returncode
    keep(scored, "repro.json", scored.result())
    return scored


def main(names: list[str]) -> int:
    for fault in chosen(FAULTS, names):
        score(fault)
    scores = [Score(**result) for result in kept(FAULTS, "repro.json")]
    good = sum(scored.is_good() for scored in scores)
    lines = [f"{good} of the {len(scores)} faults that were tried have such a script.", ""]
    lines += ["| fault | the script shows it | on the fixed release |", "|---|---|---|"]
    lines += [f"| {scored.fault['about']} | {scored.result()} |" for scored in scores]
    write_section("Reproducers", lines)
    return 0 if names or good >= WANTED else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
