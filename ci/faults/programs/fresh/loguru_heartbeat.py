"""Log a heartbeat from a thread while each job runs, and logs, in its own process."""

import multiprocessing
import threading

from loguru import logger


def heartbeat(done: threading.Event) -> None:
    while not done.wait(0.01):
        logger.info("still alive")


def job(number: int) -> None:
    logger.info("job {} gives {}", number, sum(range(100_000)))


if __name__ == "__main__":
    logger.remove()
    logger.add("jobs.log")
    done = threading.Event()
    thread = threading.Thread(target=heartbeat, args=(done,))
    thread.start()
    for number in range(20):
        worker = multiprocessing.Process(target=job, args=(number,))
        worker.start()
        worker.join()
    done.set()
    thread.join()
