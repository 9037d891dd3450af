"""Measures a detector's speed against the peer, MediaPipe's rule, and `predict`'s overhead.

python tools/detection.py BUNDLE DATA
"""

import argparse
import contextlib
import io
import time

import numpy as np
import peers

import keras_googlenet as kg
from keras_googlenet.bundle.evaluating import choose_photos, score
from keras_googlenet.cli.main import build_parser
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.inference.boxes import decode_as_mediapipe
from keras_googlenet.inference.flatbuffer import read_contents
from keras_googlenet.inference.latency import time_interleaved
from keras_googlenet.inference.lite import open_interpreter

ROUNDS, PEER_SIZES = 3, (320, 224)


class AsMediaPipe(kg.Detector):
    def run(self, batch):
        return np.stack([decode_as_mediapipe(raw, self.spec) for raw in self._invoke(batch)])


def seconds(call):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        call()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("bundle")
    parser.add_argument("data")
    given = parser.parse_args()
    photos, split = choose_photos(given.data, None, None)
    model, paths = kg.Detector(given.bundle), [photo.name for photo in photos]
    ours, theirs = (score(each, photos, split) for each in (model, AsMediaPipe(given.bundle)))
    print(f"mAP50 {ours.map50:.1%}; under MediaPipe's rule, {theirs.map50:.1%}")

    predict = build_parser().parse_args(["predict", given.bundle, *paths, "--json"])
    ratios = [
        seconds(lambda: predict.execute(predict))
        / seconds(lambda: [*map_in_order(lambda path: model._invoke([model.prepare(path)]), paths)])
        for _ in range(ROUNDS)
    ]
    print(f"predict on {len(paths)} photos takes {np.median(ratios):.2f}x decoding and inference")

    files = [peers.yololite_nano(len(model.labels), size) for size in PEER_SIZES]
    # The interpreters alone, since the peer's boxes are not decoded.
    calls = [open_interpreter(content).invoke for content in (model.content, *files)]
    ours, *theirs = (latency.p50_ms for latency in time_interleaved(calls, 200))
    for size, content, ms in zip(PEER_SIZES, files, theirs, strict=True):
        macs = read_contents(content).cost.macs
        print(
            f"The peer at {size} has {macs:,} MACs and takes {ms:.1f} ms: ours is {ms / ours:.2f}x"
        )


if __name__ == "__main__":
    main()
