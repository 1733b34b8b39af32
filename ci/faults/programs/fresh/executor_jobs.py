"""Count primes in a ProcessPoolExecutor."""

from concurrent.futures import ProcessPoolExecutor


def count_primes(start: int) -> int:
    numbers = range(start, start + 20_000)
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in numbers)


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as executor:
        print(sum(executor.map(count_primes, range(2, 400_000, 20_000))))
