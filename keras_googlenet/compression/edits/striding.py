"""Makes the stem's convolutions stride where a max pool followed them.

A pool throws away three of every four positions that were worked out for it. In a thinned network
the stem takes half of the time, which buys more if it is spent on a larger input.
"""

import itertools

from keras import layers

from keras_googlenet.graph.graph import Graph, Node


def stem_pools(graph: Graph, frozen: tuple[str, ...] = ()) -> list[Node]:
    """Returns the pools before the first Inception module that a stride can replace.

    A layer whose name starts with one of `frozen` keeps its pool, since it could not adapt.
    """
    stem = [*itertools.takewhile(lambda node: node.kind is not layers.Concatenate, graph.nodes)]
    if len(stem) == len(graph.nodes) or not graph.takes_any_size:
        return []
    return [node for node in stem if _can_go(graph, node) and not node.inputs[0].startswith(frozen)]


def stride(graph: Graph, pools: list[Node]) -> Graph:
    """Removes the pools. Later maps keep their sizes, but the stem must be fitted again."""
    for pool in pools:
        convolution = graph[pool.inputs[0]]
        graph = graph.bypass(pool.name).update(
            convolution.configure(strides=_joint_strides(convolution, pool))
        )
    return graph


def unpadded(graph: Graph) -> Graph:
    """Removes the padding before the first convolution, which takes longer than that does."""
    first = next((node for node in graph.nodes if node.weights), graph.output)
    source = graph.by_name.get(first.inputs[0])
    is_padding = source and source.kind is layers.ZeroPadding2D
    alone = is_padding and len(graph.consumers(first.inputs[0])) == 1
    return graph.bypass(first.inputs[0]) if alone else graph


def _can_go(graph: Graph, pool: Node) -> bool:
    if pool.kind is not layers.MaxPooling2D or pool.config["padding"] != "same":
        return False
    before = graph.by_name.get(pool.inputs[0])
    if not before or not before.is_affine or len(graph.consumers(before.name)) > 1:
        return False
    # A stride longer than the kernel would skip pixels.
    windows = zip(_joint_strides(before, pool), before.kernel.shape, strict=False)
    return min(pool.config["strides"]) > 1 and all(step <= side for step, side in windows)


def _joint_strides(convolution: Node, pool: Node) -> tuple[int, ...]:
    pairs = zip(convolution.config["strides"], pool.config["strides"], strict=True)
    return tuple(first * second for first, second in pairs)
