"""`serve` against the Python API, and its memory.

The clients share the machine with the server, so each side's own CPU seconds are given too.
"""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice

import numpy as np
import psutil
from measuring import absolute, argument_parser, scratch_folder
from urllib3 import encode_multipart_formdata

import pipeline_alex

CLIENTS, ROUNDS, PHOTOS, SINGLE_REQUESTS, MEMORY_READINGS = 16, 3, 96, 40, 5
HERE = psutil.Process()


class Server:
    def __init__(self, process, paths):
        self.process = process
        started = next(line for line in process.stderr if "http://" in line)
        self.port = int(re.search(r":(\d+)/", started)[1])
        self.forms = [encode_multipart_formdata({"image": (p.name, p.read_bytes())}) for p in paths]

    def one_client(self, route, forms):
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            for body, content_type in forms:
                connection.request("POST", route, body, {"Content-Type": content_type})
                response = connection.getresponse()
                content = response.read()
                assert response.status == 200, content

    def many_clients(self, route, requests):
        shares = [list(islice(cycle(self.forms), n, requests, CLIENTS)) for n in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(self.one_client, [route] * CLIENTS, shares))


@contextmanager
def serving(model, catalogue, paths):
    words = ["pipeline-alex", "serve", "--port", "0", "--model", model, "--catalogue", catalogue]
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    try:
        yield Server(process, paths)
    finally:
        process.terminate()
        process.wait()


def cost(process, function, *arguments):
    """Seconds by the clock, and of that process's CPU."""

    def clocks():
        cpu = process.cpu_times()
        return np.array([time.perf_counter(), cpu.user + cpu.system])

    started = clocks()
    function(*arguments)
    return clocks() - started


def compare_throughput(model, server, paths):
    embedded, served = [], []
    for _ in range(ROUNDS):
        embedded.append(cost(HERE, model.embed, paths))
        served.append(cost(server.process, server.many_clients, "/embed", len(paths)))
    fastest = np.min(served, axis=0)
    rates, ratios = len(paths) / fastest, np.min(embedded, axis=0) / fastest
    for unit, rate, ratio in zip(("second", "CPU second"), rates, ratios, strict=True):
        print(f"{CLIENTS} clients: {rate:.1f} images a {unit}, {ratio:.2f} of embed's")


def compare_latency(model, server, route, path):
    _, pixels = model.read_file(str(path))
    bare, served = [], []
    for form in server.forms[:SINGLE_REQUESTS]:
        bare.append(cost(HERE, model.embed_pixels, [pixels]))
        served.append(cost(server.process, server.one_client, route, [form]))
    (bare_waits, bare_cpu), (waits, cpu) = np.transpose(bare), np.transpose(served)
    wait = np.median(waits)
    print(
        f"one client, {route}: {wait * 1e3:.0f} ms, {wait / np.median(bare_waits):.2f} bare "
        f"forward passes, and {cpu.sum() / bare_cpu.sum():.2f} in CPU time"
    )


def watch_memory(server, searches):
    step = searches // MEMORY_READINGS
    for reading in range(1, MEMORY_READINGS + 1):
        server.many_clients("/search", step)
        megabytes = server.process.memory_info().rss / 2**20
        print(f"after {reading * step:,} searches: {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("model", type=absolute)
    parser.add_argument("images", type=absolute, help="a catalogue of JPEGs")
    parser.add_argument("searches", type=int, nargs="?", default=10_000, help="to watch memory")
    options = parser.parse_args()
    model, paths = pipeline_alex.load(options.model), sorted(options.images.rglob("*.jpg"))[:PHOTOS]
    with scratch_folder(), serving(options.model, options.images, paths) as server:
        compare_throughput(model, server, paths)
        for route in ("/embed", "/search"):
            compare_latency(model, server, route, paths[0])
        if options.searches:
            watch_memory(server, options.searches)
