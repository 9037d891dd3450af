"""The real program, with networks and downloads that are small enough for a test."""

import os
import sys
from pathlib import Path

from keras_googlenet.cli.main import main
from keras_googlenet.devices import program

_, verb, *words = sys.argv
# The manual's own flags come after these, and win.
if verb in ("run", "train"):
    small = "--weights=none --image-size=64 --epochs=5 --batch-size=16"
    small += " --width=0.25" * ("result/" not in words[:3])
    small += " --image-size=128 --width=0.05" * ("--model" in words)
    words = [*small.split(), *words]
if verb == "run":
    words = ["--distill-steps=0", *words]
if verb == "serve":
    words += ["--port", os.environ["PORT_8501"], "--grpc-port", os.environ["PORT_8500"]]
program.download = lambda: Path(os.environ["PHONE"], "it's a program")

if verb in ("run", "train", "export") or "--suspects" in words:
    import keras_googlenet as kg
    from keras_googlenet.bundle import exporting
    from keras_googlenet.bundle.rcnn import job
    from keras_googlenet.models import pretrained
    from tests.training.job import TINY

    pretrained.fetch = lambda *_: Path(os.environ["WEIGHTS"])
    exporting.GoogLeNet = lambda weights: kg.load_model("mine.keras")
    job.PROPOSER_SIDE = 64
    if "boxes/" not in words:
        kg.NETWORKS["googlenet"] = TINY
if "rcnn/" in words:
    from keras_googlenet.regions import proposals

    proposals.LONG_SIDE, proposals.LEAST_SIDE = 160, 10

sys.argv[1:] = [verb, *words]
main()
