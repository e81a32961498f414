"""`serve` against the library, and its memory: serving.py MODEL PHOTOS [REQUESTS]

The clients share the machine with the server, so each side's own CPU seconds are given too.
"""

import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path

import psutil
from measuring import ENVIRONMENT
from urllib3 import encode_multipart_formdata

import pipeline_alex

CLIENTS, ROUNDS = 16, 3
model, paths = pipeline_alex.load(sys.argv[1]), sorted(Path(sys.argv[2]).rglob("*.jpg"))[:96]
forms = [encode_multipart_formdata({"image": (path.name, path.read_bytes())}) for path in paths]
words = [sys.executable, "-m", "pipeline_alex", "serve", "--port", "0", "--model", sys.argv[1]]
server = psutil.Popen(
    [*words, "--catalogue", sys.argv[2]], env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
)


def client(route, some):
    connection = HTTPConnection("127.0.0.1", port)
    for body, kind in some:
        connection.request("POST", route, body, {"Content-Type": kind})
        answer = connection.getresponse()
        assert (answer.status, bool(answer.read())) == (200, True)
    connection.close()


def crowd(route, count):
    shares = [list(islice(cycle(forms), n, count, CLIENTS)) for n in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, [route] * CLIENTS, shares))


def cost(process, function, *arguments):
    """Seconds on the clock, and of the process's CPU."""
    before = time.perf_counter(), sum(process.cpu_times()[:2])
    function(*arguments)
    return time.perf_counter() - before[0], sum(process.cpu_times()[:2]) - before[1]


try:
    port = int(
        next(line for line in server.stderr if "http://" in line).split(":")[2].split("/")[0]
    )
    here, pixels = psutil.Process(), [model.read_file(paths[0])[1]]
    rounds = [
        (cost(here, model.embed, paths), cost(server, crowd, "/embed", len(paths)))
        for _ in range(ROUNDS)
    ]
    for kind, name in enumerate(("second", "CPU second")):
        library, served = (min(side[kind] for side in sides) for sides in zip(*rounds, strict=True))
        rate, ratio = len(paths) / served, library / served
        print(f"{CLIENTS} clients: {rate:.1f} images a {name}, {ratio:.2f} of embed's")
    for route in ("/embed", "/search"):
        turns = [
            cost(here, model.run, model.embedder(), pixels) + cost(server, client, route, [form])
            for form in forms[:40]
        ]
        bare, _, wait, _ = map(statistics.median, zip(*turns, strict=True))
        _, bare_work, _, work = map(sum, zip(*turns, strict=True))
        print(f"one client, {route}: {wait * 1e3:.0f} ms, {wait / bare:.2f} bare forward passes")
        print(f"  and {work / bare_work:.2f} in CPU time")
    each = int(sys.argv[3] if sys.argv[3:] else 10_000) // 5
    for done in range(each, 5 * each + 1, each) if each else ():
        crowd("/search", each)
        print(f"after {done:,} searches: {server.memory_info().rss / 2**20:.0f} MB", flush=True)
finally:
    server.terminate()
    server.wait()
