"""What a model costs, layer by layer."""

import dataclasses
import math

PAPER_MACS = 1.5e9


def round_up(value: float) -> float:
    """Rounds up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def describe_excess(name: str, macs: int, budget: float = PAPER_MACS) -> str:
    return (
        f"{name} has {macs:,} MACs, which is over the budget of {budget:,.0f}. "
        f"--max-macs {round_up(macs):.2g} raises the budget of `run` or `export` to fit it."
    )


@dataclasses.dataclass(frozen=True)
class LayerCost:
    name: str
    shape: tuple[int, ...]
    weights: int
    macs: int


@dataclasses.dataclass(frozen=True)
class Cost:
    """What one image costs. Weights exclude biases; MACs cover convolutions and dense layers."""

    layers: tuple[LayerCost, ...]

    @property
    def weights(self) -> int:
        return sum(layer.weights for layer in self.layers)

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)
