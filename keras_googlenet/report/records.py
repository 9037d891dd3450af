"""What an export measured, as `report.json` holds it."""

import dataclasses
import shlex
from typing import Any

from keras_googlenet.core.workspace import FORMAT_VERSION


def curl_line(url: str) -> str:
    """Returns a shell line that sends `photo.jpg` to a served model."""
    # Through a pipe, since a photo in base64 is longer than an argument may be.
    return (
        """{ printf '{"instances":[{"b64":"'; base64 < photo.jpg | tr -d '\\n'; printf '"}]}'; }"""
        f" | curl -sg --data-binary @- {shlex.quote(url + ':predict')}"
    )


@dataclasses.dataclass(frozen=True)
class Report:
    """Every setting and figure of one export. `docs/bundle.md` describes the fields."""

    version: int
    created: str
    labels: list[str]
    settings: dict[str, Any]
    versions: dict[str, str]
    model: dict[str, Any]
    latency: dict[str, Any]
    accuracy: dict[str, Any] | None
    checks: list[dict[str, Any]]
    candidates: list[dict[str, Any]]
    data: dict[str, Any] | None
    training: dict[str, Any] | None
    format_version: int = FORMAT_VERSION

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def warnings(self) -> list[dict[str, Any]]:
        return [check for check in self.checks if not check["passed"]]

    def headlines(self) -> dict[str, str]:
        """Returns the figures that decide whether to ship, in words."""
        lines = {}
        accuracy, model = self.accuracy or {}, self.model
        if exported := accuracy.get("exported"):
            low, high = exported["top1_interval"]
            lines["Accuracy"] = (
                f"{exported['top1']:.1%} top-1 on {accuracy['split']} ({exported['correct']} of "
                f"{exported['count']}; 95% interval {low:.1%} to {high:.1%}); as trained, "
                f"{accuracy['trained']['top1']:.1%}"
            )
        else:
            lines["Accuracy"] = "not measured, since there were no labelled photos"
        if change := accuracy.get("against_trained"):
            lines["Budget cost" if self.settings["tight_budget"] else "Export cost"] = (
                f"{change['text']}, on validation"
            )
        height, width = model["input_size"]
        lines["Size"] = (
            f"{model['size_mb']:.2f} MB in {self.settings['quantization']} "
            f"({model['gzipped_mb']:.2f} MB gzipped), input {height}x{width}"
        )
        lines["MACs"] = f"{model['macs']:,} of a budget of {self.settings['max_macs']:,.0f}"
        lines["Latency"] = (
            f"{self.latency['p50_ms']:.2f} ms on one thread of {self.latency['device']}"
        )
        return lines
