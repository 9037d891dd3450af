"""He and Sun's layer replacement: trades a stage's depth, width and filter size at equal cost."""

from typing import NamedTuple

from keras_googlenet.core.errors import UsageError

# Whole numbers of layers rarely match a cost exactly. The paper's own stages are up to 12% off.
TOLERANCE = 0.15


class Conv(NamedTuple):
    size: int
    filters: int


class Stage(NamedTuple):
    """The convolutions between two pools, and the channels that enter them."""

    inputs: int
    convs: tuple[Conv, ...]

    @property
    def cost(self) -> int:
        """The MACs at each position, which is also the number of weights."""
        sources = (self.inputs, *(conv.filters for conv in self.convs))
        return sum(n * c.size**2 * c.filters for n, c in zip(sources, self.convs, strict=False))


def replace_layers(
    stage: Stage, *, depth: int | None = None, width: int | None = None, size: int | None = None
) -> Stage:
    """Gives a stage one or two new factors, and solves for another so that its cost stays.

    It solves for the depth if that is not given, else for the width, else for the filter size.
    The last layer keeps its width, so the next stage is unchanged.

    Raises:
        UsageError: If no whole number comes within 15% of the cost.

    Example:
        >>> replace_layers(Stage(128, (Conv(3, 256),) * 3), depth=6).convs[0]
        Conv(size=3, filters=160)
    """
    given = [factor for factor in (depth, width, size) if factor is not None]
    if len(given) not in (1, 2) or min(given) < 1:
        raise UsageError("Give one or two of `depth`, `width` and `size`, each 1 or more.")
    first, outputs = stage.convs[0], stage.convs[-1].filters

    def uniform(depth: int, width: int, size: int) -> Stage:
        return Stage(stage.inputs, (Conv(size, width),) * (depth - 1) + (Conv(size, outputs),))

    if depth is None:
        options = [uniform(n, width or first.filters, size or first.size) for n in range(1, 257)]
    elif width is None:
        options = [uniform(depth, n, size or first.size) for n in range(1, 8193)]
    else:
        options = [uniform(depth, width, n) for n in range(1, 12)]
    cost = stage.cost
    best = min(options, key=lambda option: abs(option.cost - cost))
    if abs(best.cost / cost - 1) > TOLERANCE:
        raise UsageError(f"The nearest such stage costs {best.cost / cost:.0%} of this one.")
    return best
