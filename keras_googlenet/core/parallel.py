"""Spreads work over the cores. Pillow and LiteRT release the GIL, so threads are enough."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def core_count() -> int:
    return os.process_cpu_count() or 1


def map_in_order[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Works only a few items ahead of the reader, so memory stays flat."""
    with ThreadPoolExecutor(core_count()) as pool:
        yield from pool.map(function, items, buffersize=4 * core_count())
