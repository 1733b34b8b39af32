"""Call a function whose results joblib keeps on disk."""

from joblib import Memory

memory = Memory("joblib-cache", verbose=0)


@memory.cache
def sum_of_squares(count: int) -> int:
    return sum(value * value for value in range(count))


print([sum_of_squares(count) for count in (10, 1000, 100_000)])
