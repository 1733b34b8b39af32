"""Write a Delta table and open it, then open it again in a worker process."""

import multiprocessing
import sys
import tempfile

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake


def show_version(path: str) -> None:
    print(DeltaTable(path).version())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_deltalake(folder, pa.table({"id": [1, 2, 3]}))
        show_version(folder)
        worker = multiprocessing.Process(target=show_version, args=(folder,))
        worker.start()
        worker.join()
    sys.exit(worker.exitcode)
