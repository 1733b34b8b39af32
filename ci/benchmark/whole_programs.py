"""`explore` and `sweep` on whole GPU programs, in plain cold runs of each."""

from __future__ import annotations

import os
import statistics

from diagnosis import packages
from explore import TRITON, until_found
from measure import FORKCHECK, ROOT, check, seconds
from races import report

TUNED = ROOT / "ci/gpu/programs/triton_tuned.py"
TRAINING = ROOT / "ci/benchmark/training.py"
FIRST_PASS = ("explore", "--depth", "first-pass")


def plain(command: list[str]) -> float:
    """With a faked GPU, `watch` gives each run a cold cache."""
    return statistics.median(seconds([FORKCHECK, "watch", *command]) for _ in range(3))


def in_plain_runs(name: str, time: float, unit: float, target: int, is_right: bool = True) -> None:
    figure = f"{time / unit:.1f} runs of {unit:.1f} s"
    check(name, figure, is_right and time <= target * unit, f"at most {target}")


def runs_by_kernels() -> None:
    path = f"PYTHONPATH={packages(TRITON)}:{ROOT}/kernels/triton"
    job = ["env", path, "python3", f"{ROOT}/ci/benchmark/compile_many.py"]
    few, many = (
        report(*FIRST_PASS, "--", *job, count, "sub")[0]["runs"] for count in ("10", "100")
    )
    figure = f"{many} and {few} runs"
    check("the first pass on 100 kernels and on 10", figure, many <= 1.5 * few, "at most 1.5 times")


def programs() -> None:
    # Without its bytecode, PyTorch would be compiled anew in each run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A sweep adds to this variable, so the command itself must not set it.
    os.environ["PYTHONPATH"] = packages("inductor@2.16.0")
    python = ["--fake-gpu", "--", "python3"]
    tuned, training = [*python, str(TUNED)], [*python, str(TRAINING)]
    time = until_found("--fs", "nfs", *tuned)
    in_plain_runs("a tuned kernel on NFS, to the first finding", time, plain(tuned), 15)
    unit = plain(training)
    found, time = report("sweep", *training)
    in_plain_runs("a sweep of a training script", time, unit, 8, not found["gaps"])
    runs_by_kernels()
    found, time = report(*FIRST_PASS, *training)
    in_plain_runs("its first pass", time, unit, 25, not found["gaps"])
    found, time = report("check", *training)
    in_plain_runs("its whole check", time, unit, 35, not found["gaps"])
    del os.environ["PYTHONPATH"]
