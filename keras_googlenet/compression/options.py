"""What the user asks of the exported model."""

import dataclasses

from keras_googlenet.core.cost import PAPER_MACS
from keras_googlenet.core.errors import UsageError, require_choice, require_range
from keras_googlenet.core.pixels import RAW, PixelRange, name_range
from keras_googlenet.core.spec import FRAMINGS, ModelSpec
from keras_googlenet.images.framing import MAX_SIZE, MIN_SIZE

DEFAULT_DROP = 1.0
QUANTIZATIONS = ("int8", "float16", "dynamic", "float32")


@dataclasses.dataclass(frozen=True)
class ExportOptions:
    """The keyword arguments of `compress`, `export` and `run`.

    Attributes:
        max_macs: The most multiply-adds for one image. The default is the paper's 1.5e9.
        max_latency_ms: The most time for one image, on one thread of this machine.
        max_accuracy_drop: The points of top-1, mAP or mAP50 that may be lost, 1 by default. What a
            tighter budget costs counts against it only if it is given.
        image_size: Fixes the input's side. Otherwise the search chooses it.
        quantization: `int8`, `float16`, `dynamic` (int8 weights) or `float32`.
        qat: Always runs quantization-aware training, not just when int8 loses too much.
        sparsity: The share of weights to set to zero, for a smaller download.
        clusters: The number of values that each layer's weights may take, scaled for each
            channel, for the same purpose.
        distill_steps: The training steps that each compressed candidate gets. The default
            depends on its size and the data.
        framing: `whole` or `centre`, in place of the model's own.
        pixel_range: What a model from elsewhere takes: `(low, high)`, `"caffe"` or `"torch"`. The
            default is 0-255, or what labelled data shows.
        calibrate: Whether to calibrate the probabilities, and flatten them for unfamiliar photos.
            By default this package's networks get that, and others keep their own answers.
        mirror: False if a mirror image has other labels. A trained model remembers that.
        thumbnails: Puts small copies of the worst mistakes in the report, beside their names.
        seed: Makes the result repeatable.
    """

    max_macs: float | None = None
    max_latency_ms: float | None = None
    max_accuracy_drop: float | None = None
    image_size: int | None = None
    quantization: str = "int8"
    qat: bool = False
    sparsity: float | None = None
    clusters: int | None = None
    distill_steps: int | None = None
    framing: str | None = None
    pixel_range: PixelRange | None = None
    calibrate: bool | None = None
    mirror: bool = True
    thumbnails: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("--max-macs", self.max_macs, 1, 1e15)
        require_range("--max-latency-ms", self.max_latency_ms, 1e-6, 1e9)
        require_range("--max-accuracy-drop", self.max_accuracy_drop, 0, 100)
        require_range("--image-size", self.image_size, MIN_SIZE // 4, MAX_SIZE)
        require_range("--sparsity", self.sparsity, 0.01, 0.95)
        require_range("--clusters", self.clusters, 3, 128)
        require_range("--distill-steps", self.distill_steps, 0, 1e8)
        require_range("--seed", self.seed, 0, 2**31 - 1)
        require_choice("framing", self.framing or FRAMINGS[0], FRAMINGS)
        name_range(self.pixel_range or RAW)
        if self.quantization not in QUANTIZATIONS:
            raise UsageError(
                f"--quantization must be one of {QUANTIZATIONS}. Received: {self.quantization!r}"
            )
        if self.qat and self.quantization != "int8":
            raise UsageError(
                f"--qat trains for int8, so it cannot go with --quantization {self.quantization}."
            )

    def require_suited(self, spec: ModelSpec) -> None:
        for flag, given in (("--qat", self.qat), ("--calibrate", self.calibrate)):
            if given:
                spec.require_labels_only(flag)

    @property
    def mac_budget(self) -> float:
        return self.max_macs or PAPER_MACS

    @property
    def allowed_drop(self) -> float:
        """The accuracy that may be lost, as a fraction."""
        return (DEFAULT_DROP if self.max_accuracy_drop is None else self.max_accuracy_drop) / 100

    @property
    def is_tight(self) -> bool:
        return self.mac_budget < PAPER_MACS or self.max_latency_ms is not None

    @property
    def bounds_total_drop(self) -> bool:
        """Whether all that was lost since training counts, or only what quantization lost."""
        return not self.is_tight or self.max_accuracy_drop is not None
