"""Times training against its peers.

    python tools/training.py step                     a batch-norm step against PyTorch's
    python tools/training.py input DATA               the input pipeline against a fine-tuning step
    python tools/training.py accuracy DATA WEIGHTS    time to an accuracy against plain Keras

`step` needs the `peers` extra.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import keras_googlenet as kg
from keras_googlenet.inference.latency import describe_machine

os.environ.setdefault(
    "TF_ENABLE_ONEDNN_OPTS", "1"
)  # As the program does; the Keras peer gets it too.

BATCH = 32
_torch_steps = {}


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def torch_step(bfloat16, channels_last):
    """One step of the paper's network, with batch norm and both heads, in PyTorch."""
    if channels_last not in _torch_steps:
        import torch
        from torchvision.models.googlenet import BasicConv2d, GoogLeNet

        model = GoogLeNet(init_weights=False, dropout=0.4)
        # torchvision has 3x3 kernels where the paper has 5x5, and a plain stem.
        for module in model.children():
            if hasattr(module, "branch3"):
                old = module.branch3[1].conv
                module.branch3[1] = BasicConv2d(
                    old.in_channels, old.out_channels, kernel_size=5, padding=2
                )
        model.conv1 = torch.nn.Sequential(
            torch.nn.Conv2d(3, 24, 7, 2, 3, groups=3, bias=False),
            BasicConv2d(24, 64, kernel_size=1),
        )
        model.maxpool4 = torch.nn.MaxPool2d(3, 2, ceil_mode=True)
        layout = torch.channels_last if channels_last else torch.contiguous_format
        model.to(memory_format=layout)
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
        pixels, labels = (
            torch.randn(BATCH, 3, 224, 224).to(memory_format=layout),
            torch.arange(BATCH),
        )

        def step():
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                main, *heads = (torch.nn.functional.cross_entropy(z, labels) for z in model(pixels))
            optimizer.zero_grad()
            (main + 0.3 * sum(heads)).backward()
            optimizer.step()

        _torch_steps[channels_last] = step
    return seconds(_torch_steps[channels_last])


def step(_):
    from keras_googlenet.training.hardware import compute_policy

    model = kg.GoogLeNet(weights=None, auxiliary=True, normalization="batch")
    kg.compile_model(model, kg.Recipe(optimizer="sgd", learning_rate=0.01))
    pixels, labels = (
        np.random.default_rng(0).uniform(0, 255, (BATCH, 224, 224, 3)).astype("float32"),
        np.arange(BATCH),
    )
    bfloat16 = compute_policy() != "float32"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rounds = [
            [seconds(lambda: model.train_on_batch(pixels, labels))]
            + [pool.submit(torch_step, bfloat16, last).result() for last in (False, True)]
            for _ in range(6)
        ]
    ours, *theirs = BATCH / np.median(rounds[1:], axis=0)
    print(f"{compute_policy()}: {ours:.1f} images/s")
    for name, rate in zip(("PyTorch", "PyTorch, channels last"), theirs, strict=True):
        print(f"{name}: {rate:.1f} images/s; ours is {ours / rate:.2f}x")


def time_both(model, batches):
    """Returns the seconds to read a batch, and to train on one."""
    reading = seconds(lambda: [next(batches) for _ in range(30)]) / 30
    batch = next(batches)
    time.sleep(0.5)  # The pipeline fills its buffer.
    return reading, seconds(lambda: model.train_on_batch(*batch))


def input_pipeline(arguments):
    data = kg.load_dataset(arguments.data)
    photos = data.labelled("train")
    for name in ("fine-tune", "scratch", "paper"):
        recipe = kg.RECIPES[name]
        size = (recipe.view_size(224),) * 2
        stem = {"stem": "plain"} if recipe.frozen else {"normalization": recipe.normalization}
        model = kg.GoogLeNet(
            weights=None, input_shape=(*size, 3), classes=len(data.labels), auxiliary=True, **stem
        )
        for layer in model.layers:
            layer.trainable = not layer.name.startswith(recipe.frozen)
        kg.compile_model(model, recipe)
        batches = iter(
            data.random_views(photos, [data.targets(photos)], size, BATCH, recipe.augmentation, 0)
        )
        rounds = [time_both(model, batches) for _ in range(3)]
        reading, training = BATCH / np.median(rounds[1:], axis=0)
        print(
            f"{name}: input {reading:.0f} images/s, step {training:.1f} images/s, "
            f"{reading / training:.0f}x"
        )


def accuracy(arguments):
    """Both train on our training split, and are scored after each epoch on our validation split."""
    import keras

    data = kg.load_dataset(arguments.data)

    class Clock(keras.callbacks.Callback):
        def __init__(self, name):
            super().__init__()
            self.name, self.start = name, time.monotonic()

        def on_epoch_end(self, epoch, logs):
            elapsed = time.monotonic() - self.start
            print(
                f"{self.name}: epoch {epoch + 1}, {elapsed:.0f} s, {logs['val_accuracy']:.1%}",
                flush=True,
            )
            self.model.stop_training = (
                logs["val_accuracy"] >= arguments.target or elapsed > arguments.limit
            )

    with tempfile.TemporaryDirectory() as scratch:
        if not arguments.plain_only:
            clock = Clock("Ours")
            kg.train(data, Path(scratch, "out"), weights=arguments.weights, callbacks=[clock])
        for split in ("train", "validation"):
            for index, photo in enumerate(data.labelled(split)):
                (link := Path(scratch, split, photo.labels[0], f"{index}.jpg")).parent.mkdir(
                    parents=True, exist_ok=True
                )
                link.symlink_to(Path(photo.name).absolute())
        clock = Clock("Plain Keras")
        train, validation = (
            keras.utils.image_dataset_from_directory(
                Path(scratch, split), image_size=(224, 224), seed=0
            )
            for split in ("train", "validation")
        )
        model = kg.GoogLeNet(weights=arguments.weights, classes=len(data.labels))
        model.compile(
            keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"]
        )
        model.fit(train, validation_data=validation, epochs=99, callbacks=[clock], verbose=0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    jobs = {"step": step, "input": input_pipeline, "accuracy": accuracy}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", nargs="?")
    parser.add_argument("weights", nargs="?", default="imagenet")
    parser.add_argument("--target", type=float, default=0.94)
    parser.add_argument(
        "--limit", type=float, default=1800, help="the seconds after which each side gives up"
    )
    parser.add_argument("--plain-only", action="store_true", help="times only plain Keras")
    arguments = parser.parse_args()
    print(describe_machine())
    jobs[arguments.job](arguments)


if __name__ == "__main__":
    main()
