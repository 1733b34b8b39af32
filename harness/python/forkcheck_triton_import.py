"""Imports a user's Triton file with no GPU, and reads its `autotune` and `heuristics`."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import triton
from forkcheck_agent import import_file

LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas")
# What a heuristic is told of each argument that only a launch would give.
USUAL_SIZE = 1024


@contextlib.contextmanager
def without_driver(target: Any) -> Iterator[None]:
    """`autotune` asks the driver for its timer, and many files ask it for the target."""

    def autotune(configs: Any, *_: Any, **__: Any) -> Any:
        return lambda function: Tuned(function, list(configs))

    driver, real_autotune = triton.runtime.driver, triton.autotune
    before = dict(vars(driver))
    driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_active_torch_device=lambda: "cpu")
    )
    triton.autotune = autotune
    try:
        yield
    finally:
        triton.autotune = real_autotune
        vars(driver).clear()
        vars(driver).update(before)


class Tuned(triton.KernelInterface):  # type: ignore[misc]
    """Has the fields of Triton's `Autotuner` that a compile needs."""

    def __init__(self, function: Any, configs: list[Any]) -> None:
        self.fn, self.configs, self.arg_names = function, configs, function.arg_names


def load(module: str | None, path: str, target: Any) -> ModuleType:
    try:
        with without_driver(target):
            return importlib.import_module(module) if module else import_file(path)
    except ModuleNotFoundError as error:
        advice = "`-s triton,python=PATH` uses an environment of yours that has it"
        raise ModuleNotFoundError(f"{error}; {advice}") from error


def wrappers_of(value: Any) -> list[Any]:
    """`autotune` and `heuristics` hold what they wrap in `fn`. The function comes last."""
    chain = []
    while isinstance(value, triton.KernelInterface):
        chain.append(value)
        if isinstance(value, triton.JITFunction):
            return chain
        value = getattr(value, "fn", None)
    return []


def outermost(chains: dict[str, list[Any]], entry: str | None) -> list[Any] | None:
    """Where no entry is named: the only function that no other calls."""
    called = {word for chain in chains.values() for word in chain[-1].fn.__code__.co_names}
    uncalled = [chain for name, chain in chains.items() if name not in called]
    return uncalled[0] if entry is None and len(uncalled) == 1 else None


def tuned_constants(chain: list[Any], given: dict[str, Any], variant: int) -> dict[str, Any]:
    """The constants that are not given. The variants take an autotuned kernel's configs in turn."""
    found: dict[str, Any] = {}
    for wrapper in chain[:-1]:
        if configs := getattr(wrapper, "configs", None):
            config = configs[variant % len(configs)]
            if not given or not config.kwargs.keys() <= given.keys():
                found.update({name: getattr(config, name) for name in LAUNCH_OPTIONS})
                found.update({k: v for k, v in config.kwargs.items() if k in wrapper.arg_names})
        for name, heuristic in getattr(wrapper, "values", {}).items():
            arguments = {**dict.fromkeys(wrapper.arg_names, USUAL_SIZE), **found, **given}
            # One that needs a real tensor leaves its constant to `-D`.
            with contextlib.suppress(Exception):
                found[name] = heuristic(arguments)
    return {name: value for name, value in found.items() if name not in given}
