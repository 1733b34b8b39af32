"""What the scorers share: the faults, their environments, and a run of forkcheck on one."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomllib

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
FORKCHECK = os.environ.get("FORKCHECK", str(ROOT / "target/release/forkcheck"))
# Away from forkcheck.toml, so that no finding is known.
WORK = ROOT / "target/ci-corpus"
PAGE = ROOT / "docs/corpus.md"
LIMIT_SECONDS = 1800
KNOWN, FRESH = (tomllib.loads((HERE / name).read_text()) for name in ("corpus.toml", "fresh.toml"))
ENVIRONMENTS = KNOWN["environments"] | FRESH["environments"]

Fault = dict[str, Any]


def install(name: str) -> None:
    """Makes one environment of the corpus, unless it is there as the corpus describes it."""
    wanted, folder = ENVIRONMENTS[name], WORK / name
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


def prepare(line: str) -> None:
    """Installs the environments that a command line names."""
    WORK.mkdir(parents=True, exist_ok=True)
    for folder in ("subjects", "programs"):
        if not (WORK / folder).exists():
            (WORK / folder).symlink_to(HERE / folder)
    for name in ENVIRONMENTS:
        if f"./{name}/" in line:
            install(name)


def run(line: str, log: Path) -> tuple[int, str]:
    """Returns forkcheck's status and its report. Past the limit it is interrupted."""
    prepare(line)
    command = ["timeout", "--preserve-status", str(LIMIT_SECONDS), FORKCHECK, *shlex.split(line)]
    done = subprocess.run(command, cwd=WORK, capture_output=True, text=True)
    log.write_text(f"$ forkcheck {line}\n{done.stdout}{done.stderr}")
    # `watch` reports on standard error.
    return done.returncode, done.stderr if line.startswith("watch") else done.stdout


def control_status(line: str | None, log: Path) -> int | None:
    """The status of a fault's control, if it has one."""
    return None if line is None else run(line, log)[0]


def keep(scored: Any, ending: str, words: str) -> None:
    """Prints one fault's result, which is a dataclass, and stores it for `kept`."""
    name = scored.fault["name"]
    print(f"{name:32} {words}", flush=True)
    (WORK / f"{name}.{ending}").write_text(json.dumps(asdict(scored)))


def chosen(faults: list[Fault], names: list[str]) -> list[Fault]:
    """Those of the faults that are named; with no name, all of them."""
    unknown = set(names) - {fault["name"] for fault in KNOWN["fault"] + FRESH["fault"]}
    if unknown:
        sys.exit(f"the corpus has no fault {', '.join(sorted(unknown))}")
    return [fault for fault in faults if not names or fault["name"] in names]


def kept(faults: list[Fault], ending: str) -> list[dict[str, Any]]:
    """The latest result of each fault that has one, unless its entry has changed since."""
    files = [(fault, WORK / f"{fault['name']}.{ending}") for fault in faults]
    results = [(fault, json.loads(file.read_text())) for fault, file in files if file.exists()]
    return [result for fault, result in results if result["fault"] == fault]


def write_section(title: str, lines: list[str]) -> None:
    """Replaces what follows the line `The score: ` in one section of the manual's page."""
    before, heading, rest = PAGE.read_text().partition(f"\n## {title}\n")
    section, next_heading, after = rest.partition("\n## ")
    text = section.partition("\nThe score: ")[0] + "\nThe score: " + "\n".join(lines) + "\n"
    PAGE.write_text(before + heading + text + next_heading + after)
