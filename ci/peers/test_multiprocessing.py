"""200 tests of the kind that forkcheck replaces."""

import multiprocessing

import pytest


@pytest.mark.parametrize("number", range(200))
def test_forks(number):
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start()
    child.join()
    assert child.exitcode == 0
