"""From boxes to an R-CNN bundle. Each part is a bundle of its own, so each resumes."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_googlenet.bundle import measuring
from keras_googlenet.bundle.evaluating import score
from keras_googlenet.bundle.exporting import next_version, publish, stage_model
from keras_googlenet.bundle.job import run
from keras_googlenet.bundle.rcnn.regression import with_regression
from keras_googlenet.bundle.rcnn.sampling import Sampler
from keras_googlenet.compression.compressing import compress
from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.compression.samples import Samples
from keras_googlenet.core import ownership, workspace
from keras_googlenet.core.archives import SEEN_FILE
from keras_googlenet.core.errors import UsageError
from keras_googlenet.core.files import name_for, replacing
from keras_googlenet.core.labels import LABELS_FILE
from keras_googlenet.core.parallel import map_in_order
from keras_googlenet.core.progress import logger
from keras_googlenet.core.workspace import KERAS_FILE, PARTS_FOLDER, TFLITE_FILE
from keras_googlenet.data.history import remembering
from keras_googlenet.data.photos import Photo
from keras_googlenet.images.augmentation import Unshifted
from keras_googlenet.images.framing import MAX_SIZE
from keras_googlenet.inference.boxes import overlaps
from keras_googlenet.inference.lite import LiteModel
from keras_googlenet.models.storage import load_model
from keras_googlenet.regions.detector import RegionDetector
from keras_googlenet.regions.proposals import CACHE_FOLDER, Proposer, require_opencv, working_copy
from keras_googlenet.report.records import RegionFacts, Report
from keras_googlenet.tasks.detection.matching import KIND, ORDINARY
from keras_googlenet.training.dataset import Dataset, dataset_of
from keras_googlenet.training.fitting import train
from keras_googlenet.training.options import TrainOptions

# A photo has a thousand regions. At this side the network needs no cut, and is five times as cheap.
REGION_SIDE = 96
PROPOSER_SIDE = 224
# Selective search misses small objects, so the network sees photos larger than it learnt them.
PROPOSER_ZOOM = 2
THRESHOLD_PHOTOS = 30
OBJECT, PROPOSER_FOLDER, FIRST_FOLDER = "object", "proposer", "first"


def run_rcnn(
    data: Dataset, claim: ownership.Claim, training: TrainOptions, options: ExportOptions
) -> Report:
    require_opencv()
    data.inspection.require_boxes("--detector")
    data.inspection.require_trainable()
    options.require_suited(data.spec)
    if (claim.folder / workspace.TRAINED_FILE).exists():
        raise UsageError(f"{claim.folder} holds a model of another kind. Choose a new --out.")
    parts, setting, regression = (
        claim.folder / PARTS_FOLDER,
        training.proposals,
        training.box_regression,
    )
    usual = TrainOptions()
    # Models of several seeds may share these networks.
    shared = dataclasses.replace(training, seed=usual.seed, box_regression=False)
    origin = name_for(f"{data.inspection.fingerprint} {shared}")
    kept, proposing = f"{origin}.tflite", parts / PROPOSER_FOLDER
    training = dataclasses.replace(
        training, detector=None, proposals=usual.proposals, box_regression=False
    )
    network = (
        _kept(proposing / kept, lambda: _proposing_network(data, proposing, training))
        if setting == usual.proposals
        else None
    )
    proposer = Proposer(setting, network, parts / CACHE_FOLDER)
    side = training.image_size or REGION_SIDE
    sampler = Sampler(data, proposer, side, training.seed)
    spec = data.spec.replace(size=(side, side), seen=remembering(None, data.labelled("train")))

    # Each round sees its regions once, unless the user asks for more.
    plain = dataclasses.replace(training, image_size=side, epochs=training.epochs or 1)

    def draw(miner: RegionDetector | None = None) -> Dataset:
        # A shifted or cropped region would teach that a loose box is its object.
        views = Unshifted(flip=training.mirror and spec.mirror)
        return dataclasses.replace(dataset_of(sampler.regions(miner), side), fixed_views=views)

    def first_round() -> bytes:
        logger.info("Training the region classifier")
        trained = train(draw(), parts / FIRST_FOLDER, plain)
        quick = ExportOptions(max_macs=1e15, quantization="float32", calibrate=False)
        return compress(trained.model, None, quick).chosen.content

    miner = _kept(parts / FIRST_FOLDER / kept, first_round)
    logger.info("Training it again, with the background that fools it")
    regions = draw(RegionDetector(spec, [miner], proposer))
    second = dataclasses.replace(plain, weights=parts / FIRST_FOLDER)
    options = dataclasses.replace(options, calibrate=False, image_size=side)
    report = run(
        regions, parts / "classifier", second, dataclasses.replace(options, thumbnails=False)
    )

    classifier = LiteModel(parts / "classifier")
    if regression:
        logger.info("Fitting the box regression")
        model, photos = (
            load_model(parts / "classifier" / KERAS_FILE),
            Samples(regions).calibration(spec.size),
        )
        classifier = LiteModel(
            with_regression(model, classifier.spec, sampler, options.quantization, photos)
        )
    detector = RegionDetector(spec, [classifier], proposer)
    report = _measure(detector, data, dataclasses.replace(report, settings=options))

    version, serving = next_version(claim)
    report = dataclasses.replace(report, version=version)
    stage_model(claim, serving, detector.to_bytes(), spec.labels)
    with replacing(parts / SEEN_FILE) as partial:
        partial.write_bytes(spec.seen or b"")
    publish(
        claim,
        report,
        data,
        [LABELS_FILE, TFLITE_FILE, workspace.PAGE_FILE, workspace.REPORT_FILE, serving],
    )
    return report


def _kept(path: Path, make: Callable[[], bytes]) -> LiteModel:
    """Makes a model once, so that a resumed run draws the same regions with it.

    Its name stands for its data and settings. Others lead to `train`, which refuses them.
    """
    if not path.exists():
        content = make()
        with replacing(path) as partial:
            partial.write_bytes(content)
    return LiteModel(path)


def _proposing_network(data: Dataset, out: Path, training: TrainOptions) -> bytes:
    """Trains the single-shot detector on the same boxes, all under one name."""

    def unnamed(photo: Photo) -> Photo:
        boxes = tuple(box._replace(label=OBJECT) for box in photo.boxes or ())
        return dataclasses.replace(photo, labels=(OBJECT,) * bool(boxes), boxes=boxes)

    splits = {split: [*map(unnamed, data.labelled(split))] for split in ("train", "validation")}
    inspection = dataclasses.replace(
        data.inspection, labels=(OBJECT,), splits=splits | {"test": []}, given={}
    )
    objects = dataset_of(inspection, PROPOSER_SIDE if training.weights else training.image_size)
    logger.info("Training the network that proposes boxes")
    trained = train(objects, out, dataclasses.replace(training, image_size=None))
    # It runs once for a photo's thousand regions, so cutting it would gain nothing.
    side = min(PROPOSER_ZOOM * trained.settings["image_size"], MAX_SIZE)
    whole = ExportOptions(max_macs=1e15, quantization="float16", image_size=side)
    return compress(trained.model, None, whole).chosen.content


def _measure(detector: RegionDetector, data: Dataset, report: Report) -> Report:
    """Chooses the threshold, and puts the whole pipeline's figures in the classifier's report."""
    logger.info("Choosing the threshold")
    photos, start = data.labelled("validation")[:THRESHOLD_PHOTOS], time.perf_counter()
    chosen = score(detector, photos, "validation")
    seconds = (time.perf_counter() - start) / len(photos)
    thresholds = data.task.thresholds(chosen.answers, chosen.marks)
    detector.spec = detector.spec.replace(thresholds=thresholds)
    result = dataclasses.replace(chosen, spec=detector.spec)
    if data.labelled("test"):
        result = score(detector, data.labelled("test"), "test")
    proposed = [*map_in_order(lambda p: detector.proposer(working_copy(p.source)), result.photos)]
    count = float(np.mean([*map(len, proposed)]))
    facts = RegionFacts(
        count, coverage(proposed, result.marks), round(count * report.model.macs), seconds
    )
    assert report.accuracy
    return dataclasses.replace(
        report,
        task=detector.spec.task,
        labels=detector.labels,
        thresholds=detector.spec.sure_from,
        accuracy=measuring.with_result(report.accuracy, result, None, data),
        data=data.inspection.summary(relative=True),
        regions=facts,
    )


def coverage(proposed: list[np.ndarray], marks: np.ndarray) -> float:
    """Returns the share of the objects that some region overlaps by half."""
    best = [
        overlaps(truth[truth[:, KIND] == ORDINARY], regions).max(1, initial=0)
        for regions, truth in zip(proposed, marks, strict=True)
    ]
    return float(np.mean(np.concatenate(best) >= 0.5))
