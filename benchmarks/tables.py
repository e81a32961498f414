"""CPU time and memory of reading a table of images, against the csv module.

The folder's listing is made up, so that the disk is not what is measured.
"""

import csv
from concurrent.futures import ProcessPoolExecutor

from measuring import argument_parser, peak_megabytes, scratch_folder, timed, write_csv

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


def measure(read, table, rows):
    files = dict.fromkeys([table.name, *map(name, range(rows))], (1, 0, 0, 0))
    before = peak_megabytes()
    rows_read, seconds = timed(read, table, files)
    assert rows_read == rows
    return seconds, peak_megabytes() - before


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    for rows in parser.parse_args().rows:
        with scratch_folder() as folder:
            table = folder / "products.csv"
            cells = ((name(n), f"p{n // 4}", f"b{n % 50}", f"{n % 97}.5") for n in range(rows))
            write_csv(table, ("path", "item", "brand", "price"), cells)
            with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # each has its own peak
                seconds, memory = pool.submit(measure, ours, table, rows).result()
                peer_seconds, peer_memory = pool.submit(measure, plain, table, rows).result()
        print(
            f"{rows:,} rows: {seconds / rows * 1e6:.1f} µs a row ({seconds / peer_seconds:.1f} "
            f"times csv.DictReader), {memory:,.0f} MB ({memory / peer_memory:.1f} times)",
            flush=True,
        )
