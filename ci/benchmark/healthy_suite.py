"""A suite for timing the plugin: many short tests, and some that start threads and processes."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest


def squares(count: int) -> int:
    return sum(number * number for number in range(count))


@pytest.mark.parametrize("count", range(20_000, 21_000))
def test_computes(count: int) -> None:
    assert squares(count) == (count - 1) * count * (2 * count - 1) // 6


@pytest.mark.parametrize("count", range(100_000, 100_020))
def test_in_processes(count: int) -> None:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(squares, [count] * 2) == [squares(count)] * 2


@pytest.mark.parametrize("count", range(100_000, 100_020))
def test_in_threads(count: int) -> None:
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(squares, [count] * 2)) == [squares(count)] * 2


@pytest.mark.parametrize("number", range(20))
def test_in_a_program(number: int) -> None:
    assert int(subprocess.check_output([sys.executable, "-c", f"print({number})"])) == number
