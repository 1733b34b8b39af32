"""What the steps of a case are made of. A reproducer gets the parts that it uses."""

import gc
import glob
import hashlib
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from types import SimpleNamespace
from typing import Any, Callable

import subject

OPTIONS: dict[str, str] = {}
compiled: dict[tuple[str, int], Any] = {}


def compile_kernel(name: str, variant: int) -> None:
    unused: dict[str, Any] = dict.fromkeys(["source", "path", "entry"])
    kernel = SimpleNamespace(name=name, variant=variant, options=OPTIONS, constants={}, **unused)
    compiled[name, variant] = subject.compile(kernel)


def run_kernel(name: str, variant: int) -> Any:
    result = subject.run(compiled[name, variant]) if hasattr(subject, "run") else None
    return result.tolist() if result is not None and hasattr(result, "tolist") else result


def outcome_of(name: str, variant: int) -> str:
    binary = subject.dump(compiled[name, variant]) if hasattr(subject, "dump") else b""
    return f"{run_kernel(name, variant)} {hashlib.sha256(binary).hexdigest()}"


def compare_with_first(name: str, variant: int) -> None:
    with open(f"{name}-{variant}.outcomes", "a+") as file:
        print(outcome_of(name, variant), file=file)
        file.seek(0)
        assert len(set(file)) == 1, "the result differs"


def release() -> None:
    compiled.clear()
    gc.collect()


def delete_cache() -> None:
    shutil.rmtree("../cache")
    os.mkdir("../cache")


def shorten(pattern: str, share: float) -> None:
    for path in glob.glob(f"../cache/**/{pattern}", recursive=True):
        os.chmod(path, 0o600)
        os.truncate(path, int(os.path.getsize(path) * share))


def check_end(name: str, status: Any) -> None:
    if status != 0:
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed"
        sys.exit(f"{name} {how}")


def in_fork(steps: Callable[[], None]) -> None:
    pid = os.fork()
    if pid == 0:
        steps()
        sys.exit(0)
    check_end(steps.__name__, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def in_process(steps: Callable[[], None], start: str, daemon: bool = False) -> None:
    context: Any = multiprocessing.get_context(start)
    process = context.Process(target=steps, daemon=daemon)
    process.start()
    process.join()
    check_end(steps.__name__, process.exitcode)


def on_thread(name: str, variant: int) -> None:
    threading.Thread(target=compile_kernel, args=(name, variant), daemon=True).start()
