"""Runs the benchmark's sections, and fails if one misses its target."""

import os
import sys

import measure
from cuda import cuda
from diagnosis import latency, watching
from explore import explore
from hangs import attach, circles, plugin
from idle import idle
from overhead import overhead, scaling
from races import locks, suite
from ranks import ranks
from whole_programs import programs
from workers import pool, speedups

CASES = (overhead, scaling, latency, locks, suite, speedups, pool)
JOBS = (watching, idle, circles, attach, ranks, plugin, cuda, explore, programs)
SECTIONS = {section.__name__: section for section in (*CASES, *JOBS)}

chosen = sys.argv[1:] or list(SECTIONS)
if not set(chosen) <= set(SECTIONS):
    sys.exit(f"the sections are: {', '.join(SECTIONS)}")
# Away from forkcheck.toml, whose known findings are not shown.
os.chdir(measure.ROOT / "target")
for name in chosen:
    print(name, flush=True)
    SECTIONS[name]()
sys.exit(f"missed: {'; '.join(measure.missed)}" if measure.missed else 0)
