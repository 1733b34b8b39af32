"""What every reproducer has. A script gets the parts that it uses, with the capitals filled in."""

from __future__ import annotations

import contextlib
import os
import resource
import runpy
import signal
import site
import subprocess
import sys
import tempfile

FILES: dict[str, str] = {}
COMMAND: list[str] = []
CACHES: dict[str, str] = {}
SYMPTOMS: list[str] = []
LIMIT_SECONDS = 0


def new_folder(root: str) -> str:
    """Makes a fresh copy of the program, with empty caches."""
    folder = tempfile.mkdtemp(dir=root)
    for name in ("work", "home", "tmp", "cache"):
        os.mkdir(f"{folder}/{name}")
    for name, text in FILES.items():
        os.makedirs(os.path.dirname(f"{folder}/work/{name}"), exist_ok=True)
        with open(f"{folder}/work/{name}", "w", encoding="utf-8") as file:
            file.write(text)
    return folder


def start(folder: str, role: str, **variables: str) -> subprocess.Popen[str]:
    """Starts this script again, to run the program in that folder."""
    variables.update({name: f"{folder}/cache/{place}" for name, place in CACHES.items()})
    variables.update(HOME=f"{folder}/home", TMPDIR=f"{folder}/tmp", PYTHONFAULTHANDLER="1")
    return subprocess.Popen(
        [sys.executable, os.path.abspath(__file__), "--as", role],
        cwd=f"{folder}/work",
        env={**os.environ, "PYTHONUSERBASE": site.getuserbase(), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    )


def run_program() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.argv = [word.replace("{cache}", os.path.abspath("../cache")) for word in COMMAND]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


def send(process: subprocess.Popen[str], number: int) -> None:
    """Signals a process and all that it has started."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def finish(process: subprocess.Popen[str]) -> tuple[str, str]:
    """Waits for a process. Returns what it printed, and what went wrong."""
    try:
        output, errors = process.communicate(timeout=LIMIT_SECONDS)
    except subprocess.TimeoutExpired:
        send(process, signal.SIGABRT)  # Each Python prints its stacks.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
        send(process, signal.SIGKILL)
        output, errors = process.communicate(timeout=10)
        return output, f"{errors}\nit hung: it had not ended after {LIMIT_SECONDS} s"
    finally:
        send(process, signal.SIGKILL)
    if process.returncode < 0:
        return output, f"{errors}\nit was killed by {signal.Signals(-process.returncode).name}"
    if process.returncode > 0:
        return output, f"{errors}\nit failed with status {process.returncode}"
    return output, ""


def conclude(failures: list[str]) -> int:
    print(*filter(None, failures), sep="\n\n")
    if any(all(symptom in failure for symptom in SYMPTOMS) for failure in failures):
        print("The fault shows.")
        return 1
    if any("ModuleNotFoundError" in failure for failure in failures):
        print("The program cannot run here.")
        return 2
    print("The fault does not show.")
    return 0
