"""Times bundles against their peers, interleaved in one run, at 1 and 2 threads.

    python tools/latency.py --data PHOTOS --cache /tmp/peers NAME=BUNDLE...

"Stock" is the first bundle's trained model, with its LRN, through TensorFlow's converter.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import peers

import keras_googlenet as kg
from keras_googlenet.core.labels import UNNAMED
from keras_googlenet.inference.latency import describe_machine, inference, time_interleaved

STOCK, MOBILENET = "Stock int8, LiteRT", "MobileNetV4 int8, LiteRT"
TORCHVISION = {
    "torchvision int8, ONNX Runtime": peers.onnx_runtime,
    "torchvision int8, OpenVINO": peers.openvino_runtime,
}


def build_peers(bundle, data, cache, labels):
    files = {
        "Stock float32, LiteRT": cache / "float.tflite",
        STOCK: cache / "int8.tflite",
        MOBILENET: cache / "mobilenet.tflite",
    }
    if not all(path.exists() for path in files.values()):
        from keras_googlenet.graph.building import build
        from keras_googlenet.graph.reading import read

        trained = kg.load_model(bundle / "trained.keras")
        stripped = build(read(trained))  # With no auxiliary heads, and no bfloat16.
        dataset = kg.load_dataset(data)
        photos = dataset.pixels(dataset.typical(64), trained.input_shape[1:3])
        contents = (
            peers.stock_tflite(stripped),
            peers.stock_tflite(stripped, photos),
            peers.mobilenet_v4(len(labels), 224),
        )
        for path, content in zip(files.values(), contents, strict=True):
            path.write_bytes(content)
    peers.torchvision_googlenet(cache, len(labels))
    return files


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("bundles", nargs="+", metavar="NAME=BUNDLE")
    parser.add_argument("--data", required=True, help="the photos that the bundles were made from")
    parser.add_argument(
        "--cache", required=True, type=Path, help="keeps the peers; one folder for each data set"
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    bundles = {
        name: Path(path) for name, _, path in (entry.rpartition("=") for entry in arguments.bundles)
    }
    first = next(iter(bundles.values()))
    spec = kg.Classifier(first).spec
    labels = spec.labels
    arguments.cache.mkdir(parents=True, exist_ok=True)
    files = build_peers(first, arguments.data, arguments.cache, labels) | bundles

    names, rounds = [*files, *TORCHVISION], {}
    for threads in (1, 2):
        calls = [inference(kg.Classifier(path, UNNAMED, threads)) for path in files.values()]
        calls += [runtime(arguments.cache, threads) for runtime in TORCHVISION.values()]
        times = [
            [latency.p50_ms for latency in time_interleaved(calls, 30)]
            for _ in range(arguments.rounds)
        ]
        rounds[threads] = dict(zip(names, np.transpose(times), strict=True))

    accuracy = {name: kg.evaluate(path, arguments.data).score for name, path in bundles.items()}
    accuracy[STOCK] = kg.evaluate(
        files[STOCK], arguments.data, labels=labels, framing=spec.framing
    ).score
    one = rounds[1]
    fastest = min(TORCHVISION, key=lambda name: np.median(one[name]))
    print(
        f"{describe_machine()}. Ratios are speed-ups at one thread, with their range over "
        f"{arguments.rounds} rounds.\n"
    )
    print(
        "| Model | MACs | Top-1 | 1 thread, ms | 2 threads, ms | x stock | x fastest GoogLeNet "
        "peer | x MobileNetV4 |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in sorted(names, key=lambda name: -np.median(one[name])):
        macs = (
            f"{json.loads((bundles[name] / 'report.json').read_text())['model']['macs'] / 1e6:.0f}M"
            if name in bundles
            else ""
        )
        cells = [name, macs, f"{accuracy[name]:.1%}" if name in accuracy else ""]
        cells += [f"{np.median(rounds[threads][name]):.1f}" for threads in rounds]
        for ratios in (one[peer] / one[name] for peer in (STOCK, fastest, MOBILENET)):
            cells.append(
                f"{np.median(ratios):.2f}"
                + f" ({ratios.min():.2f}-{ratios.max():.2f})" * (name in bundles)
            )
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
