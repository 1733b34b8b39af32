"""Runs the corpus, or the faults that are named, and prints the score.

Each fault's latest result is kept. Once all have one, the table of the manual is written from them.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tomllib

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FORKCHECK = os.environ.get("FORKCHECK", str(ROOT / "target/release/forkcheck"))
# Away from forkcheck.toml, so that no finding is known.
WORK = ROOT / "target/ci-corpus"
PAGE = ROOT / "docs/compilers.md"
LIMIT_SECONDS = 1800
CORPUS = tomllib.loads((HERE / "corpus.toml").read_text())


@dataclass
class Score:
    fault: dict[str, Any]
    is_found: bool
    has_cause: bool
    control_status: int
    seconds: float

    def result(self) -> str:
        found = "found" if self.has_cause else "found, without its cause"
        controls = {0: "", 1: "; FALSE ALARM", 3: "; its control has a gap"}
        control = controls.get(self.control_status, "; its control did not run")
        return (found if self.is_found else "MISSED") + control


def install(name: str) -> None:
    """Makes one environment of the corpus, unless it is there as the corpus describes it."""
    wanted, folder = CORPUS["environments"][name], WORK / name
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == repr(wanted):
        return
    if "conda" in wanted:
        create = "micromamba create -q -y --override-channels -c conda-forge -p".split()
        subprocess.run([*create, str(folder), *wanted["conda"].split()], check=True)
    else:
        base = sys.executable
        if "base" in wanted:
            install(wanted["base"])
            base = str(WORK / wanted["base"] / "bin/python")
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", base, str(folder)], check=True)
        add = ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", str(folder)]
        subprocess.run([*add, *wanted["pip"].split()], check=True)
    stamp.write_text(repr(wanted))


def run(line: str, log: Path) -> tuple[int, str]:
    for name in CORPUS["environments"]:
        if f"./{name}/" in line:
            install(name)
    command = [FORKCHECK, *shlex.split(line)]
    done = subprocess.run(command, cwd=WORK, capture_output=True, text=True, timeout=LIMIT_SECONDS)
    log.write_text(f"$ forkcheck {line}\n{done.stdout}{done.stderr}")
    # `watch` reports on standard error.
    return done.returncode, done.stderr if line.startswith("watch") else done.stdout


def score(fault: dict[str, Any]) -> Score:
    began, name = time.perf_counter(), fault["name"]
    status, report = run(fault["faulty"], WORK / f"{name}.log")
    is_found = status == 1 and fault["finding"] in report
    has_cause = is_found and all(words in report for words in fault["cause"])
    control_status, _ = run(fault["control"], WORK / f"{name}.control.log")
    scored = Score(fault, is_found, has_cause, control_status, time.perf_counter() - began)
    print(f"{name:32} {scored.result():40} {scored.seconds:5.0f} s", flush=True)
    (WORK / f"{name}.json").write_text(json.dumps(asdict(scored)))
    return scored


def kept_score(fault: dict[str, Any]) -> Score | None:
    """The latest result of a fault, unless its entry has changed since."""
    file = WORK / f"{fault['name']}.json"
    kept = Score(**json.loads(file.read_text())) if file.exists() else None
    return kept if kept and kept.fault == fault else None


def total_of(scores: list[Score]) -> str:
    return (
        f"{sum(scored.is_found for scored in scores)} of {len(scores)} faults found, "
        f"{sum(scored.has_cause for scored in scores)} with their cause, and "
        f"{sum(scored.control_status == 1 for scored in scores)} false alarms on the controls, "
        f"in {sum(scored.seconds for scored in scores) / 60:.0f} minutes"
    )


def write_table(scores: list[Score]) -> None:
    rows = ["| fault | report | `forkcheck ...` | result |", "|---|---|---|---|"]
    for scored in scores:
        about, report, line = (scored.fault.get(key, "") for key in ("about", "report", "faulty"))
        rows.append(f"| {about} | {report} | `{line}` | {scored.result()} |")
    before, _, _ = PAGE.read_text().partition("\nThe score: ")
    PAGE.write_text(f"{before}\nThe score: {total_of(scores)}.\n\n" + "\n".join(rows) + "\n")


def main(names: list[str]) -> int:
    unknown = set(names) - {fault["name"] for fault in CORPUS["fault"]}
    if unknown:
        sys.exit(f"the corpus has no fault {', '.join(sorted(unknown))}")
    WORK.mkdir(parents=True, exist_ok=True)
    if not (WORK / "subjects").exists():
        (WORK / "subjects").symlink_to(HERE / "subjects")
    scores = [score(fault) for fault in CORPUS["fault"] if not names or fault["name"] in names]
    explained = sum(scored.has_cause for scored in scores)
    print(f"{total_of(scores)}\nEach command's output is in {WORK.relative_to(ROOT)}.")
    kept = [scored for scored in map(kept_score, CORPUS["fault"]) if scored]
    if len(kept) == len(CORPUS["fault"]):
        write_table(kept)
    controls_pass = all(scored.control_status in (0, 3) for scored in scores)
    return 0 if controls_pass and explained >= 0.9 * len(scores) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
