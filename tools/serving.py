"""Measures the built-in server on loopback. The clients share the server's cores.

python tools/serving.py throughput BUNDLE PHOTOS   against the SavedModel, called directly
python tools/serving.py soak BUNDLE PHOTOS         10,000 requests, bad ones and a new version
"""

import argparse
import base64
import collections
import contextlib
import http.client
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from keras_googlenet.core.workspace import list_versions
from keras_googlenet.inference.latency import describe_machine

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # The peer's faster setting.

CLIENTS, SOAK_REQUESTS, ROUNDS = 16, 10_000, 5


def body(content):
    return json.dumps({"instances": [{"b64": base64.b64encode(content).decode()}]}).encode()


@contextlib.contextmanager
def server(base):
    words = ["-m", "keras_googlenet", "serve", base, "--engine=builtin", "--port=0", "--json"]
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            yield urllib.parse.urlsplit(url), psutil.Process(process.pid)
        finally:
            process.terminate()


def send(url, bodies, before=lambda index: None):
    """Sends each body once, from all clients, and returns the statuses."""
    indices, statuses = iter(range(len(bodies))), [None] * len(bodies)

    def client(_):
        with contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=60)) as connection:
            for index in indices:
                before(index)
                connection.request("POST", f"{url.path}:predict", bodies[index])
                reply = connection.getresponse()
                reply.read()
                statuses[index] = reply.status

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    return statuses


def throughput(export, files):
    import tensorflow as tf

    loaded, bodies = tf.saved_model.load(export), [body(file) for file in files]

    def direct(threads, batch):
        batches = (tf.constant(files[i : i + batch]) for i in range(0, len(files), batch))
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda b: loaded.signatures["serving_default"](image_bytes=b), batches))

    def served():
        if set(send(url, bodies)) != {200}:
            sys.exit("A request failed.")

    ways = {
        f"Built-in server, {CLIENTS} clients": served,
        "SavedModel, one photo at a time": lambda: direct(1, 1),
        "SavedModel, one photo a call, 4 threads": lambda: direct(4, 1),
        "SavedModel, batches of 16": lambda: direct(1, 16),
    }
    rates = collections.defaultdict(list)
    with server(export.parent) as (url, _):
        for _, (name, way) in itertools.product(range(ROUNDS + 1), ways.items()):
            start = time.perf_counter()
            way()
            rates[name].append(len(files) / (time.perf_counter() - start))
    ours = np.array(next(iter(rates.values()))[1:])
    print("| Way | Photos a second | The server against it |\n|---|--:|--:|")
    for name, (_, *rate) in rates.items():
        low, middle, high = np.percentile(ours / rate, (0, 50, 100))
        print(f"| {name} | {np.median(rate):.0f} | {middle:.2f}x ({low:.2f}-{high:.2f}) |")


def soak(export, files):
    good = itertools.cycle([body(file) for file in files])
    cut = body(files[0][: len(files[0]) // 2])
    bad = itertools.cycle([b"{", b"{}", cut, body(b"text"), b'{"inputs":[{"b64":"%"}]}', b""])
    malformed = [index % 20 == 7 for index in range(SOAK_REQUESTS)]
    bodies, memory = [next(bad if wrong else good) for wrong in malformed], []
    with tempfile.TemporaryDirectory() as base:
        for name in ("1", "next"):
            shutil.copytree(export, Path(base, name))
        with server(base) as (url, process):

            def before(index):
                if index == SOAK_REQUESTS // 2:
                    Path(base, "next").rename(Path(base, "2"))
                if index % 1000 == 999:
                    memory.append(round(process.memory_info().rss / 1e6))

            statuses = send(url, bodies, before)
            (connection := http.client.HTTPConnection(url.netloc)).request("GET", url.path)
            versions = json.load(connection.getresponse())["model_version_status"]
    kinds = ("malformed" if wrong else "good" for wrong in malformed)
    print("Statuses:", dict(collections.Counter(zip(kinds, statuses, strict=True))))
    print("Versions at the end:", {row["version"]: row["state"] for row in versions})
    print("MB after each 1,000 requests:", memory)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = {"throughput": throughput, "soak": soak}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("photos", type=Path, help="a folder with JPEG files")
    arguments = parser.parse_args()
    versions = list_versions(arguments.bundle / "serving")
    files = [path.read_bytes() for path in sorted(arguments.photos.rglob("*.jpg"))[:160]]
    print(describe_machine())
    jobs[arguments.job](versions[max(versions)], files)


if __name__ == "__main__":
    main()
