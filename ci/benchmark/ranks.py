"""How soon `attach` explains a job of many ranks, and `report` one of many machines."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from diagnosis import descendants, packages
from hangs import install_peers, job, rounds_of_waiting
from measure import FORKCHECK, check, seconds, show

RANKS, MACHINES = 16, 64
SCRIPT = """import sys, torch, torch.distributed as dist
def main(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=rank, world_size=COUNT)
    if rank == 7:
        dist.all_reduce(torch.ones(1))
    dist.barrier()
torch.multiprocessing.start_processes(main, nprocs=COUNT, start_method="fork")
""".replace("COUNT", str(RANKS))


def of_each_machine(report: Path) -> Iterator[str]:
    """Copies of one machine's report, with the ranks and the name of another."""
    for machine in range(MACHINES):
        copy: dict[str, Any] = json.loads(report.read_text())
        for position in copy["results"][0]["positions"]:
            position["host"] = f"node{machine}"
            if position["rank"] is not None:
                position["rank"] += RANKS * machine
        path = report.with_name(f"node{machine}.json")
        path.write_text(json.dumps(copy, indent=2))
        yield str(path)


def ranks() -> None:
    spy, torch = install_peers() / "bin/py-spy", f"PYTHONPATH={packages('inductor@2.16.0')}"
    with tempfile.TemporaryDirectory() as folder:
        script, report = Path(folder, "job.py"), Path(folder, "report.json")
        script.write_text(SCRIPT)
        with job(["env", torch, sys.executable, str(script), folder]) as pid:
            attach = [FORKCHECK, "attach", str(pid), "--json", str(report)]
            proofs = (subprocess.run(attach, capture_output=True) for _ in rounds_of_waiting())
            next(done for done in proofs if done.returncode == 1)
            own = statistics.median(seconds(attach, 1, "rank 7 is in all_reduce") for _ in range(5))
            dumps = [[str(spy), "dump", "--native", "--pid", it] for it in descendants(str(pid))]
            other = sum(seconds(dump, 0, "job.py") for dump in dumps)
        check(f"attach to {RANKS} ranks", f"{own:.2f} s", own < 1, "under 1 s")
        show("py-spy on each", f"{other:.1f} s")
        check("attach against that", f"{other / own:.1f}x", other >= 10 * own, "at least 10x")

        merge = [FORKCHECK, "report", *of_each_machine(report)]
        time = statistics.median(seconds(merge, 1, "are in barrier") for _ in range(5))
        lines = subprocess.run(merge, capture_output=True, text=True).stdout.count("\n")
    figure, is_met = f"{time:.2f} s, {lines} lines", time < 2 and lines <= 40
    check(f"report on {RANKS * MACHINES} ranks", figure, is_met, "under 2 s, one screen")
