"""What a model takes and gives. It is settled once, when a model is opened, and travels with it."""

import dataclasses
import json

from keras_googlenet.core.errors import UsageError, require_choice
from keras_googlenet.core.labels import Labels, LabelSource, resolve_labels
from keras_googlenet.core.pixels import RAW, PixelRange, name_range
from keras_googlenet.core.workspace import FORMAT_VERSION, parse_versioned

SPEC_FILE = "spec.json"
CLASSIFICATION, MULTI_LABEL = "classification", "multi-label"
WHOLE, CENTRE = FRAMINGS = ("whole", "centre")
PROBABILITIES, SOFTMAX_LOGITS, SIGMOID_LOGITS = "probabilities", "softmax logits", "sigmoid logits"
USUAL_SIDE = 224
STORED = ("task", "framing", "pixel_range", "mirror")
# Starts the names of what turns logits into the answer. That stays in float in an int8 file.
TAIL = "tail_"

type Size = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """One model's contract.

    Attributes:
        labels: The classes, in output order.
        size: The input's height and width.
        task: `classification` for one label a photo, or `multi-label`.
        framing: `whole` resizes the entire photo to the input. `centre` takes its middle.
        outputs: `probabilities`, `softmax logits` or `sigmoid logits`. One unit for two labels
            speaks for the second.
        pixel_range: What the model is fed: the lowest and highest value, `caffe` or `torch`.
        mirror: Whether a photo's mirror image has the same labels.
        thresholds: For each label, the probability from which the model is sure of it.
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
    seen: bytes | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_choice("framing", self.framing, FRAMINGS)

    @property
    def sure_from(self) -> tuple[float, ...]:
        """The thresholds. Without any, an answer must be a third of the way up from a guess."""
        count = len(self.labels)
        usual = 0.5 if self.task == MULTI_LABEL else (1 + 2 / count) / 3
        return self.thresholds or (usual,) * count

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


def choose_task(several_labels: bool) -> str:
    return MULTI_LABEL if several_labels else CLASSIFICATION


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
        ending: What it ends in: `softmax`, `sigmoid`, `linear`, or our own `probabilities`.
        carried: What it says about itself.
        hints: What the user says.
    """
    spec = carried or ModelSpec(())
    if ending == PROBABILITIES and name_range(hints.pixel_range or RAW) != RAW:
        raise UsageError(f"{name} has its scaling inside it. Leave out --pixel-range.")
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
