"""Finds close pairs among many vectors, in about linear time.

The vectors are integers, small enough that float32 multiplies them exactly, so the pairs do not
depend on the machine's linear algebra library.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

UNIT = 1400  # The length of a vector, or of each of its two parts.
LEAF = 1024
TREES = 8


class Link(NamedTuple):
    distance: float
    first: int
    second: int


def distances(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns half the squared distance of each pair of rows: 1 - cosine at a length of `UNIT`."""
    left, right = left.astype(np.float32), right.astype(np.float32)
    result = left @ (-2 * right.T)
    result += np.square(left).sum(1)[:, None]
    result += np.square(right).sum(1)
    result /= 2 * UNIT**2
    return result


def spanning_links(vectors: np.ndarray, limits: np.ndarray, rows: np.ndarray) -> list[Link]:
    """Returns the shortest links that connect those of `rows` that are within each other's limits.

    Up to `LEAF` rows, every pair is compared. Beyond that a few pairs near the limit are missed.
    """
    links: set[Link] = set()
    for leaf in _leaves(vectors, rows):
        apart = distances(vectors[leaf], vectors[leaf])
        np.fill_diagonal(apart, np.inf)
        close = apart < limits[leaf]
        close &= close.T
        linked = np.flatnonzero(close.any(1))
        among = np.ix_(linked, linked)
        links.update(_forest(np.where(close[among], apart[among], np.inf), leaf[linked].tolist()))
    return sorted(links)


def _leaves(vectors: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halves the rows again and again across random directions, which seldom parts close ones."""
    if len(rows) <= LEAF:
        yield rows
        return
    random = np.random.RandomState(0)  # Unlike a Generator's, its numbers never change.
    for _ in range(TREES):
        signs = random.choice(np.array([-1, 1], np.float32), (vectors.shape[1], 32))
        blocks = np.array_split(rows, len(rows) // LEAF)
        sketch = np.concatenate([vectors[block] @ signs for block in blocks]).astype(float)
        pending = [np.arange(len(rows))]
        while pending:
            part = pending.pop()
            if len(part) <= LEAF:
                yield rows[np.sort(part)]
            else:
                one, other = sketch[random.choice(part, 2)]
                order = np.argsort(sketch[part] @ (one - other), kind="stable")
                pending += np.array_split(part[order], 2)


def _forest(apart: np.ndarray, rows: list[int]) -> Iterator[Link]:
    """Prim's algorithm, so that a thousand frames of one scene give 999 links and not 499,500."""
    nearest = np.full(len(rows), np.inf, np.float32)
    source = np.zeros(len(rows), int)
    waiting = np.ones(len(rows), bool)
    for _ in rows:
        new = nearest.argmin()
        if nearest[new] < np.inf:
            first, second = sorted((rows[new], rows[source[new]]))
            yield Link(float(nearest[new]), first, second)
        else:
            new = waiting.argmax()
        waiting[new], nearest[new] = False, np.inf
        closer = waiting & (apart[new] < nearest)
        nearest[closer], source[closer] = apart[new, closer], new
