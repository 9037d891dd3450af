"""Times the commands that use a model, and their Python equivalents, each against a yardstick.

    python tools/interfaces.py BUNDLE PHOTOS

PHOTOS is a folder of class folders, named as the bundle's labels, with a few thousand JPEG files.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import keras_googlenet as kg
from keras_googlenet.core.parallel import core_count
from keras_googlenet.images.framing import load_pixels
from keras_googlenet.inference.latency import describe_machine


def python(*words):
    """Runs a process, and returns a remark on its cores and memory."""
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child, peak = psutil.Popen([sys.executable, *map(str, words)], **quiet), 0
    # Sampled, since the child's `ru_maxrss` starts from this process's.
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        peak = max(peak, child.memory_info().rss)
        time.sleep(0.005)
    _, status, usage = ended
    if status:
        sys.exit(f"{words} failed")
    cores = (usage.ru_utime + usage.ru_stime) / (time.perf_counter() - start)
    return f"{cores:.1f} cores, {peak / 1e6:.0f} MB"


def command(*words):
    return functools.partial(python, "-m", "keras_googlenet", *words)


def compare(yardstick, calls, rounds, scale=1.0):
    """Times the calls in turns. The first is the yardstick, whose time is multiplied by `scale`."""
    times, remarks = np.zeros((rounds, len(calls))), {}
    for turn in range(rounds):
        for index, (name, call) in enumerate(calls.items()):
            start = time.perf_counter()
            remarks[name] = result if isinstance(result := call(), str) else ""
            times[turn, index] = time.perf_counter() - start
    base, *others = np.median(times, 0)
    for name, seconds in zip(list(calls)[1:], others, strict=True):
        print(
            f"| {name} | {seconds:.3f} | {yardstick} | {seconds / (base * scale):.2f} | "
            f"{remarks[name]} |",
            flush=True,
        )


def main(bundle, folder):
    files, model = sorted(Path(folder).rglob("*.jpg")), kg.Classifier(bundle)
    photo, sample = files[0], files[:: max(1, len(files) // 300)]
    print(f"{describe_machine()}\n\n| What | Seconds | Yardstick | Share of it | Used |")
    print("|---|--:|---|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch, "large.jpg")
        grain = np.random.default_rng(0).integers(12, size=(3000, 4000, 3), dtype=np.uint8)
        pixels = np.asarray(Image.open(photo).resize((4000, 3000), Image.Resampling.BICUBIC))
        Image.fromarray(np.maximum(pixels, 12) - grain).save(large, quality=90)
        del grain, pixels
        starts = {
            "": functools.partial(python, "-c", "import tensorflow"),
            "`--help`": command("--help"),
            "`predict`, one photo": command("predict", bundle, photo),
            "`predict`, 12 megapixels": command("predict", bundle, large),
            "`predict --explain`": command("predict", bundle, photo, "--explain", "--out", scratch),
            "`summary`": command("summary", bundle),
            "`benchmark --threads 1`": command("benchmark", bundle, "--threads", 1),
        }
        compare("`import tensorflow`", starts, 3)
        decodes = {
            "": lambda: Image.open(large).resize(model.size[::-1], Image.Resampling.BILINEAR),
            "Reading 12 megapixels": lambda: load_pixels(large, model.spec),
        }
        compare("Pillow's full decode and resize", decodes, 9)
    crop, many = [model.prepare(photo)], kg.MultiCrop(model, 144)
    crops = {
        "": lambda: model.run(crop * 144),
        "`MultiCrop.predict`": lambda: many.predict(photo),
        "`predict --crops 144`": command("predict", bundle, photo, "--crops", 144),
    }
    compare("144 inferences", crops, 3)
    folders = {
        "": lambda: [model.run([model.prepare(file)]) for file in sample],
        f"`predict`, {len(files):,} photos": command("predict", bundle, folder),
        f"`evaluate`, {len(files):,} photos": command("evaluate", bundle, folder),
        f"`kg.evaluate`, {len(files):,} photos": lambda: kg.evaluate(model, folder),
        f"`check`, {len(files):,} photos": command("check", folder),
    }
    ideal = len(files) / len(sample) / core_count()
    compare("Decoding and inference alone, divided among the cores", folders, 3, ideal)


if __name__ == "__main__":
    main(*sys.argv[1:])
