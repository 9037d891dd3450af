"""What a model takes and gives. It is settled once, when a model is opened, and travels with it."""

import dataclasses
import json

from keras_googlenet.core.errors import UsageError, require_choice
from keras_googlenet.core.labels import Labels, LabelSource, resolve_labels
from keras_googlenet.core.pixels import RAW, PixelRange, name_range
from keras_googlenet.core.workspace import FORMAT_VERSION, parse_versioned

SPEC_FILE = "spec.json"
CLASSIFICATION, MULTI_LABEL, DETECTION = "classification", "multi-label", "detection"
WHOLE, CENTRE = FRAMINGS = ("whole", "centre")
PROBABILITIES, SOFTMAX_LOGITS, SIGMOID_LOGITS = "probabilities", "softmax logits", "sigmoid logits"
RCNN = "rcnn"
DETECTORS, PROPOSALS = ("single-shot", RCNN), ("paper", RCNN)
USUAL_SIDE = 224
STORED = ("task", "framing", "pixel_range", "mirror")
# Starts the names of what turns logits into the answer. That stays in float in an int8 file.
TAIL = "tail_"
# A detector's last layer, and the name of its ending.
BOXES_LAYER = f"{TAIL}boxes"
BOX_THRESHOLD = 0.35

type Size = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """One model's contract.

    Attributes:
        labels: The classes, in output order.
        size: The input's height and width.
        task: `classification` for one label a photo, `multi-label`, or `detection`.
        framing: `whole` resizes the entire photo to the input. `centre` takes its middle.
        outputs: `probabilities`, `softmax logits` or `sigmoid logits`. One unit for two labels
            speaks for the second.
        pixel_range: What the model is fed: the lowest and highest value, `caffe` or `torch`.
        mirror: Whether a photo's mirror image has the same labels.
        thresholds: For each label, the probability from which the model is sure of it. A single
            one holds for all.
        floor: The least score of a box that is worth decoding. mAP gains from the faintest.
        seen: The joined digests of the photos that it has learnt from, if they are known.
    """

    labels: Labels
    size: Size = (USUAL_SIDE, USUAL_SIDE)
    task: str = CLASSIFICATION
    framing: str = WHOLE
    outputs: str = PROBABILITIES
    pixel_range: str = RAW
    mirror: bool = True
    thresholds: tuple[float, ...] = ()
    floor: float = 0.01
    seen: bytes | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_choice("framing", self.framing, FRAMINGS)
        if self.has_boxes and self.framing != WHOLE:
            raise UsageError("A detector sees the whole photo. Leave out --framing.")

    @property
    def has_boxes(self) -> bool:
        return self.task == DETECTION

    def require_labels_only(self, feature: str) -> None:
        if self.has_boxes:
            raise UsageError(f"{feature} is for classifiers, and does not work with boxes.")

    @property
    def sure_from(self) -> tuple[float, ...]:
        """The thresholds. Without any, an answer must be a third of the way up from a guess."""
        count = len(self.labels)
        usual = {MULTI_LABEL: 0.5, DETECTION: BOX_THRESHOLD}.get(self.task, (1 + 2 / count) / 3)
        given = self.thresholds or (usual,)
        return given if given[1:] else given * count

    def replace(self, **changes: object) -> ModelSpec:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def to_json(self) -> bytes:
        """Returns what is stored beside the labels. The file itself shows its size and outputs."""
        stored = {name: getattr(self, name) for name in STORED} | {"thresholds": self.sure_from}
        return json.dumps({"format_version": FORMAT_VERSION} | stored).encode()


def stored_spec(labels: Labels, content: bytes | None, origin: object) -> ModelSpec:
    """Reads `to_json`. Format 1 stored labels alone, and always took a photo's centre."""
    if content is None:
        return ModelSpec(labels, framing=CENTRE)
    stored = parse_versioned(content, origin)
    try:
        thresholds = tuple(float(t) for t, _ in zip(stored["thresholds"], labels, strict=True))
        return ModelSpec(labels, thresholds=thresholds, **{name: stored[name] for name in STORED})
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{origin} has a damaged {SPEC_FILE}. Copy it again.") from error


@dataclasses.dataclass(frozen=True)
class Hints:
    """What the user says about a model. It counts for more than what the model carries."""

    labels: LabelSource | None = None
    framing: str | None = None
    pixel_range: PixelRange | None = None


def choose_task(several_labels: bool, boxes: bool = False) -> str:
    return DETECTION if boxes else MULTI_LABEL if several_labels else CLASSIFICATION


def settle(
    name: object,
    size: Size,
    units: int,
    ending: str,
    carried: ModelSpec | None,
    hints: Hints,
) -> ModelSpec:
    """Returns the spec of a model that has just been opened.

    Args:
        name: The model, for messages.
        size: Its input's height and width.
        units: Its number of outputs.
        ending: What it ends in: `softmax`, `sigmoid`, `linear`, or our own `probabilities` or
            `BOXES_LAYER`.
        carried: What it says about itself.
        hints: What the user says.
    """
    spec = carried or ModelSpec(())
    if ending in (PROBABILITIES, BOXES_LAYER) and name_range(hints.pixel_range or RAW) != RAW:
        raise UsageError(f"{name} has its scaling inside it. Leave out --pixel-range.")
    if ending == BOXES_LAYER:
        labels = resolve_labels(hints.labels, spec.labels or None, units, name)
        framing = hints.framing or WHOLE
        return spec.replace(labels=labels, size=size, task=DETECTION, framing=framing)
    several = {"softmax": False, "sigmoid": True}.get(ending, spec.task == MULTI_LABEL)
    labels = resolve_labels(hints.labels, spec.labels or None, max(units, 2), name)
    logits = SIGMOID_LOGITS if several or units == 1 else SOFTMAX_LOGITS
    return spec.replace(
        labels=labels,
        size=size,
        task=choose_task(several and units > 1),
        framing=hints.framing or spec.framing,
        outputs=logits if ending == "linear" else PROBABILITIES,
        pixel_range=name_range(hints.pixel_range or spec.pixel_range),
    )
