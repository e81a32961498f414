"""CPU time and memory of reading a table of images, against the csv module: tables.py [ROWS...]

The folder's listing is made up, so that the disk is not what is measured.
"""

import csv
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pipeline_alex.config.schema import IndexSettings
from pipeline_alex.dataset.layouts import read_layout
from pipeline_alex.dataset.layouts.label_schema import SCHEMAS
from pipeline_alex.dataset.walk import Listing


def ours(table, files):
    columns = {"path": "path", "label": "item"}
    settings = IndexSettings(layout="table", table=table.name, format="plain", columns=columns)
    return len(read_layout(Listing(table.parent, files), settings, SCHEMAS["item"]).entries)


def plain(table, files):
    with table.open(newline="") as file:
        return len([row for row in csv.DictReader(file) if row["path"] in files])


def name(row):
    return f"images/{row % 100}/{row:08x}.jpg"


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(read, table, rows):
    files = dict.fromkeys([table.name, *map(name, range(rows))], (1, 0, 0, 0))
    started, memory = time.process_time(), peak_megabytes()
    assert read(table, files) == rows
    return time.process_time() - started, peak_megabytes() - memory


if __name__ == "__main__":
    for rows in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as folder:
            with (table := Path(folder) / "products.csv").open("w") as file:
                file.write("path,item,brand,price\n")
                file.writelines(f"{name(n)},p{n // 4},b{n % 50},{n % 97}.5\n" for n in range(rows))
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                seconds, memory = pool.submit(measure, ours, table, rows).result()
                peer_seconds, peer_memory = pool.submit(measure, plain, table, rows).result()
        print(
            f"{rows:,} rows: {seconds / rows * 1e6:.1f} µs a row ({seconds / peer_seconds:.1f} "
            f"times csv.DictReader), {memory:,.0f} MB ({memory / peer_memory:.1f} times)",
            flush=True,
        )
