"""What an export measured, as `report.json` holds it."""

import dataclasses
import shlex
from typing import Any

from keras_googlenet.compression.options import ExportOptions
from keras_googlenet.conversion.checks import Check
from keras_googlenet.core.labels import Labels
from keras_googlenet.core.spec import Size
from keras_googlenet.core.workspace import FORMAT_VERSION
from keras_googlenet.inference.latency import Benchmark
from keras_googlenet.tasks.comparison import Comparison
from keras_googlenet.tasks.evaluation import Evaluation, Mistake
from keras_googlenet.training.records import TrainingRecord


def curl_line(url: str) -> str:
    """Returns a shell line that sends `photo.jpg` to a served model, be it TF Serving or ours."""
    # Through a pipe, since a photo in base64 is longer than an argument may be.
    return (
        """{ printf '{"instances":[{"b64":"'; base64 < photo.jpg | tr -d '\\n'; printf '"}]}'; }"""
        f" | curl -sg --data-binary @- {shlex.quote(url + ':predict')}"
    )


@dataclasses.dataclass(frozen=True)
class ModelFacts:
    input_size: Size
    macs: int
    trained_macs: int
    weights: int
    size_mb: float
    gzipped_mb: float
    ops: dict[str, int]
    steps: tuple[str, ...]
    rounding_errors: dict[str, float]
    trained_pixel_range: str
    calibrated: bool


@dataclasses.dataclass(frozen=True)
class Accuracy:
    """The export against the trained model. Without labelled photos, only the first two are set.

    Attributes:
        against_trained: The whole export, on validation.
        quantization: What int8 alone changed, on validation.
        split: The photos that `exported` and `trained` were scored on.
        near_copies: How many of those closely resemble a training photo.
    """

    against_trained: Comparison
    quantization: Comparison
    split: str | None = None
    exported: Evaluation | None = None
    trained: Evaluation | None = None
    near_copies: int = 0
    confusion: list[list[int]] = dataclasses.field(default_factory=list)
    mistakes: list[Mistake] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class CandidateFacts:
    chosen: bool
    input_size: Size
    macs: int
    latency_ms: float
    validation_score: float | None
    against_trained: Comparison | None
    risk: float
    steps: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class RegionFacts:
    """What a whole photo costs an R-CNN. The report's `model` and `latency` are of one region.

    Attributes:
        proposals: The mean number of regions.
        coverage: The share of the objects that one of them overlaps by half.
        seconds: On all cores, after selective search.
    """

    proposals: float
    coverage: float
    macs: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Report:
    """Every setting and figure of one export. `docs/bundle.md` describes the fields."""

    version: int
    created: str
    task: str
    framing: str
    labels: Labels
    thresholds: tuple[float, ...]
    settings: ExportOptions
    versions: dict[str, str]
    model: ModelFacts
    latency: Benchmark
    accuracy: Accuracy | None
    checks: list[Check]
    candidates: list[CandidateFacts]
    data: dict[str, Any] | None
    training: TrainingRecord | None
    regions: RegionFacts | None = None
    format_version: int = FORMAT_VERSION

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = _plain(self)
        budget = {"max_macs": self.settings.mac_budget, "tight_budget": self.settings.is_tight}
        return content | {"settings": content["settings"] | budget}

    @property
    def warnings(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    def headlines(self) -> dict[str, str]:
        """Returns the figures that decide whether to ship, in words."""
        lines = {"Accuracy": "not measured, since there were no labelled photos"}
        accuracy, model = self.accuracy, self.model
        if accuracy and accuracy.exported:
            parts = [accuracy.exported.describe()]
            parts += [f"as trained, {accuracy.trained.score:.1%}"] if accuracy.trained else []
            if accuracy.split == "validation":
                parts.append("these photos also chose the epoch and the model, which flatters it")
            if copies := accuracy.near_copies:
                verb = "resembles" if copies == 1 else "resemble"
                parts.append(f"{copies} of them closely {verb} a training photo")
            lines["Accuracy"] = "; ".join(parts)
            lines.update([accuracy.exported.certainty(model.calibrated)])
        if accuracy:
            name = "Budget cost" if self.settings.is_tight else "Export cost"
            lines[name] = f"{accuracy.against_trained.describe()}, on validation"
        if refused := [c for c in self.candidates if c.macs < model.macs and not c.chosen]:
            best = min(refused, key=lambda candidate: candidate.risk)
            lines["Not smaller"] = (
                f"validation could not vouch for the model of {best.macs:,} MACs, which "
                f"may lose {100 * best.risk:.2f} points. Add photos, or raise "
                "--max-accuracy-drop"
            )
        lines["Size"] = (
            f"{model.size_mb:.2f} MB in {self.settings.quantization} ({model.gzipped_mb:.2f} MB "
            f"gzipped), input {model.input_size[0]}x{model.input_size[1]}, {self.framing} framing"
        )
        lines["MACs"] = f"{model.macs:,} of a budget of {self.settings.mac_budget:,.0f}"
        lines["Latency"] = f"{self.latency.p50_ms:.2f} ms on one thread of {self.latency.device}"
        if regions := self.regions:
            lines["Whole photo"] = (
                f"{regions.proposals:.0f} regions, which cover {regions.coverage:.1%} of the "
                f"objects: {regions.macs:,} MACs, and {regions.seconds:.1f} s on all cores after "
                "selective search. The other costs are for one region"
            )
        return lines


def _plain(value: Any) -> Any:
    if hasattr(value, "summary"):
        return value.summary()
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return [*map(_plain, value)] if isinstance(value, (list, tuple)) else value
