"""What a pool gains on real compilers, and what it costs by itself."""

from __future__ import annotations

import json
import statistics
import subprocess
import tempfile

from diagnosis import packages
from measure import FORKCHECK, ROOT, Command, check, ratio, show, side_by_side

TRITON_JOBS = 16


def precompile(subject: str, file: str, variants: int, workers: int, *flags: str) -> Command:
    values = ",".join(map(str, range(variants)))
    define = ["-D", f"FORKCHECK_VARIANT={values}"]
    return [FORKCHECK, "precompile", "-s", subject, file, *define, f"-j{workers}", *flags]


def speedups() -> None:
    cuda, triton = f"{ROOT}/kernels/cuda/dot.cu", f"{ROOT}/kernels/triton/forkcheck_kernels.py"
    packages("nvrtc@12.9.86")
    path = f"PYTHONPATH={packages('triton@3.9.0')}:{ROOT}/kernels/triton"
    with tempfile.TemporaryDirectory() as out:
        commands = {str(n): precompile("nvrtc@12.9.86", cuda, 64, n, "--out", out) for n in (1, 2)}
        gain = ratio(side_by_side(commands, rounds=7), "1", "2")
        check("64 NVRTC variants, 2 workers against 1", f"{gain:.2f}x", gain >= 1.7, "1.7x")
        one = f"{path} python3 -B {ROOT}/ci/benchmark/compile_many.py 1 dot"
        flags = ["--entry", "dot", "--out", out]
        commands = {
            "pool": precompile("triton@3.9.0", triton, TRITON_JOBS, 1, *flags),
            "each": ["sh", "-ec", f"for job in $(seq {TRITON_JOBS}); do {one}; done"],
        }
        gain = ratio(side_by_side(commands, rounds=1), "each", "pool")
        check("16 Triton jobs, 1 worker against a process each", f"{gain:.1f}x", gain >= 3, "3x")


def pool() -> None:
    bench = ["cargo", "bench", "--quiet", "--locked", "--bench", "pool"]
    found = json.loads(subprocess.run(bench, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    echo, alone, queued = map(statistics.median, zip(*found["rounds"]))
    show("a byte to another process and back", f"{echo:.3f} ms")
    check("a job's round trip, one at a time", f"{alone:.3f} ms", alone < 0.2, "under 0.2 ms")
    show("a job, with 8 in the pool", f"{queued:.3f} ms")
    (memory, files), (later_memory, later_files) = found["before"], found["after"]
    flat = later_memory <= memory * 1.05 and later_files == files
    figure = f"{memory} to {later_memory} kB, {files} to {later_files} descriptors"
    check("over 10,000 jobs", figure, flat, "flat")
    dying = max(found["dying"])
    check("from the owner's SIGKILL to no worker", f"{dying:.0f} ms", dying < 100, "under 100 ms")
