"""What the faked GPU costs."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from diagnosis import packages
from hangs import PYTEST
from measure import FORKCHECK, ROOT, check, ratio, side_by_side


def cuda() -> None:
    path = f"PYTHONPATH={packages('inductor@2.16.0')}:{ROOT}/harness/pytest"
    alone = ["env", path, "python3", "-c", "import torch"]
    watched = [FORKCHECK, "watch", "--fake-gpu", "--deny", "cuda-init", "--", *alone]
    times = side_by_side({"alone": alone, "watched": watched}, rounds=41)
    added = ratio(times, "watched", "alone") - 1
    name = f"watch on `import torch`, of {sorted(times['alone'])[20]:.2f} s"
    check(name, f"{added:+.1%}", added < 0.05, "under 5%")

    with tempfile.TemporaryDirectory() as folder:
        test = Path(folder) / "test_import.py"
        test.write_text("def test_import(): import torch")
        pytest = ["env", path, f"FORKCHECK={FORKCHECK}", *PYTEST, "-p", "pytest_forkcheck"]
        plain = [*pytest, str(test), "--forkcheck"]
        times = side_by_side({"plain": plain, "faked": [*plain, "--forkcheck-fake-gpu"]}, rounds=21)
    added = ratio(times, "faked", "plain") - 1
    check("the same in the plugin, with a faked GPU", f"{added:+.1%}", added < 0.05, "under 5%")

    model = ["env", path, "python3", f"{ROOT}/ci/benchmark/large_model.py"]
    printed = subprocess.check_output([FORKCHECK, "watch", "--fake-gpu", "--", *model], text=True)
    peak = int(printed)
    check("real memory for a step with 20 GB of weights", f"{peak} MB", peak < 2000, "under 2 GB")
