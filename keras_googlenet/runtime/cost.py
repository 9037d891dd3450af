"""What a model costs, layer by layer."""

import dataclasses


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
