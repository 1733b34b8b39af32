"""Runs the programs of `programs/` on a real GPU or on a faked one, and compares how they end.

`record` writes what a real GPU gives, as programs.json has it. `check` holds the faked GPU to that.
A program whose name begins with `fault_` uses CUDA in a fork.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

HERE = Path(__file__).resolve().parent
LIMIT_SECONDS = 400
# What a fork that cannot use CUDA prints, by way of PyTorch and of the runtime.
FORK_ERRORS = ("Cannot re-initialize CUDA", "initialization error")
# Inductor's workers would give some kernels other keys from run to run.
SAME_KEYS = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
# These choose a kernel by a value that they read from the device.
DEPEND_ON_VALUES = ("liger_loss",)
LEAST_ALIKE = 0.88
CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR")


class Ending(TypedDict):
    status: int
    output: str
    fork_errors: list[str]
    kernels: list[str]
    """Each binary in Triton's cache, below its key."""


def run(program: Path, wrapper: list[str], folder: Path) -> tuple[Ending, str]:
    """Returns the program's standard error too."""
    is_distributed = program.name.startswith("torchrun_")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=gpu"]
    launcher = torchrun if is_distributed else []
    caches = {name: str(folder / "cache" / name.split("_")[0].lower()) for name in CACHES}
    (folder / "work").mkdir()
    done = subprocess.run(
        [*wrapper, sys.executable, *launcher, str(program)],
        cwd=folder / "work",
        env=os.environ | caches | SAME_KEYS,
        capture_output=True,
        text=True,
        timeout=LIMIT_SECONDS,
    )
    binaries = (folder / "cache/triton").glob("*/*.cubin")
    ending = Ending(
        status=done.returncode,
        output=done.stdout,
        fork_errors=[error for error in FORK_ERRORS if error in done.stderr][:1],
        kernels=sorted(f"{binary.parent.name[:12]}/{binary.stem}" for binary in binaries),
    )
    return ending, done.stderr


def record(program: Path) -> Ending:
    with tempfile.TemporaryDirectory() as folder:
        return run(program, [], Path(folder))[0]


def judge(program: Path, real: Ending, options: argparse.Namespace) -> str:
    """`alike`, `gap` with its reason, or `WRONG` with what differs."""
    with tempfile.TemporaryDirectory() as name:
        folder, gpus = Path(name), 2 if program.name.startswith("torchrun_") else 1
        flags = [f"--gpus={gpus}", f"--keep-cache={folder}/cache", f"--json={folder}/report.json"]
        watch = [options.forkcheck, "watch", "--fake-gpu", *flags, "--"]
        faked, errors = run(program, watch, folder)
        report = json.loads((folder / "report.json").read_text())
    findings = [result for result in report["results"] if result["process"]]
    clues = {clue["kind"] for finding in findings for clue in finding.get("clues", [])}
    if report["gaps"] and not findings:
        return f"gap    {report['gaps'][0]['detail']}"
    is_fault = program.name.startswith("fault_") or real["fork_errors"] != []
    if (bool(findings), "cuda-after-fork" in clues) != (is_fault, is_fault):
        return f"WRONG  {'a false pass' if is_fault else 'a false alarm'}\n{errors}"
    # `watch` exits with 1 where a program has hidden its fault.
    wanted = {**real, "status": real["status"] or int(is_fault)}
    if options.other_packages or program.stem in DEPEND_ON_VALUES:
        wanted["kernels"] = faked["kernels"] if bool(faked["kernels"]) else real["kernels"]
    differing = [
        f"{key}: {it!r}, not {wanted[key]!r}" for key, it in faked.items() if it != wanted[key]
    ]
    return "WRONG  " + "\n".join([*differing, errors]) if differing else "alike"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["record", "check"])
    parser.add_argument("forkcheck", nargs="?")
    parser.add_argument("--programs", type=Path, default=HERE / "programs")
    parser.add_argument("--endings", type=Path, default=HERE / "programs.json")
    parser.add_argument("--only", nargs="+", help="the programs to run")
    parser.add_argument(
        "--other-packages", action="store_true", help="kernels may then have other keys and names"
    )
    options = parser.parse_args()
    programs = sorted(options.programs.resolve().glob("*.py"))
    programs = [it for it in programs if not options.only or it.stem in options.only]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 12)) as pool:
        if options.mode == "record":
            endings = dict(zip((it.stem for it in programs), pool.map(record, programs)))
            options.endings.write_text(json.dumps(endings, indent=1) + "\n")
            return
        real, counts = json.loads(options.endings.read_text()), Counter[str]()
        marks = pool.map(lambda it: judge(it, real[it.stem], options), programs)
        for program, mark in zip(programs, marks):
            print(f"{program.stem:28} {mark}", flush=True)
            counts[mark.split()[0]] += 1
    print(f"{counts['alike']} alike, {counts['gap']} gaps, {counts['WRONG']} wrong")
    if counts["WRONG"] or counts["alike"] < max(1, LEAST_ALIKE * len(programs)):
        sys.exit(f"wanted: none wrong, and {LEAST_ALIKE:.0%} alike")


if __name__ == "__main__":
    main()
