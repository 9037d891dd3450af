"""Shows how memory and reading speed change with the number and size of the photos.

    python tools/memory.py

It draws the photos itself. Each set is checked and read for two epochs in a fresh process.
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SETS = ((3_000, (320, 240)), (30_000, (320, 240)), (100, (4000, 3000)))


def draw(folder, count, size):
    random = np.random.default_rng(0)
    ground = random.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
    image = Image.fromarray(ground).resize(size, Image.Resampling.BICUBIC)
    for index in range(count):
        image.paste(Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)))
        (path := folder / str(index % 10) / f"{index}.jpg").parent.mkdir(exist_ok=True)
        image.save(path, quality=85)


def read(folder):
    import keras_googlenet as kg

    load_dataset = kg.load_dataset  # Imports TensorFlow before the clock starts.
    times = [time.monotonic()]
    data = load_dataset(folder, image_size=160)
    for _ in range(2):
        times.append(time.monotonic())
        for _ in data.train:
            pass
    seconds = np.diff([*times, time.monotonic()])
    photos = [data.inspection.found, *[len(data.splits["train"])] * 2]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, *(photos / seconds)


def main():
    print(
        "| Photos | Peak MB | Checked a second | Read a second, first epoch | Second epoch "
        "|\n|---|--:|--:|--:|--:|"
    )
    for count, size in SETS:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            draw(Path(folder), count, size)
            figures = " | ".join(f"{figure:,.0f}" for figure in pool.submit(read, folder).result())
            print(f"| {count:,} of {size[0]}x{size[1]} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
