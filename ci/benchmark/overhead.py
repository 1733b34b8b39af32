"""What the harness itself costs for each case, against its peers, and how that scales."""

from __future__ import annotations

import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import FORKCHECK, ROOT, Command, check, ratio, show, side_by_side

CASE = str(ROOT / "ci/benchmark/fork-only.toml")
PEERS = ROOT / "ci/peers"
TESTS = 200


def peer_commands(folder: str) -> dict[str, Command]:
    """Cargo is asked for its facts beforehand, so that no peer is timed with Cargo's start-up."""

    def saved(name: str, *arguments: str) -> str:
        path = Path(folder, name)
        path.write_bytes(
            subprocess.run(["cargo", *arguments], cwd=PEERS, capture_output=True, check=True).stdout
        )
        return str(path)

    listing = "nextest list --release --list-type binaries-only --message-format json"
    binaries = saved("binaries.json", *listing.split())
    metadata = saved("metadata.json", "metadata", "--format-version", "1")
    rusty = json.loads(Path(binaries).read_text())["rust-binaries"]["peers::rusty"]["binary-path"]
    nextest = [shutil.which("cargo-nextest") or "cargo-nextest", "nextest", "run", "-j1"]
    nextest += ["--binaries-metadata", binaries, "--cargo-metadata", metadata]
    return {
        "bare loop": [str(PEERS / "target/release/examples/bare"), str(TESTS)],
        "forkcheck": [FORKCHECK, "run", CASE, "--repeat", str(TESTS), "-j1"],
        "rusty-fork": [rusty, "--test-threads=1"],
        "nextest": [*nextest, "-E", "binary(nextest)"],
        "pytest": ["pytest", "-qp", "no:cacheprovider", str(PEERS / "test_multiprocessing.py")],
    }


def overhead() -> None:
    with tempfile.TemporaryDirectory() as folder:
        times = side_by_side(peer_commands(folder), rounds=9)
    for name in times:
        against = ratio(times, name, "bare loop")
        figure = f"{statistics.median(times[name]) / TESTS * 1000:.2f} ms, {against:.2f}x"
        if name == "forkcheck":
            check(name, figure, against <= 2, "at most 2x the bare loop")
        else:
            show(name, figure)


def peak_megabytes(command: Command) -> float:
    """The runner's own high-water mark. `wait4` would count its descendants in."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as runner:
        while runner.poll() is None:
            for line in Path(f"/proc/{runner.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak = int(line.split()[1])
            time.sleep(0.001)
    return peak / 1024


def scaling() -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands: dict[str, Command] = {}
        for count in (TESTS, 10 * TESTS):
            cases = Path(folder, str(count))
            cases.mkdir()
            for number in range(count):
                shutil.copy(CASE, cases / f"{number}.toml")
            commands[cases.name] = [FORKCHECK, "run", str(cases), "-j1", "--json", f"{cases}.json"]
        few, many = commands
        growth = ratio(side_by_side(commands, rounds=5), many, few)
        check(f"{many} case files against {few}", f"{growth:.1f}x", growth <= 11, "10x, within 10%")
        peak = peak_megabytes(commands[many])
        check(f"the runner's memory, {many} cases", f"{peak:.0f} MB", peak < 50, "under 50 MB")
    planted = f"{ROOT}/harness/tests/fixtures/planted.py,fault=junk"
    peak = peak_megabytes([FORKCHECK, "run", "compile-in-child", "-s", planted])
    check("the runner's memory, 200 MB of output", f"{peak:.0f} MB", peak < 50, "under 50 MB")
