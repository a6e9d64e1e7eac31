"""Overlap I/O with model computation."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice


def prefetch_items[Item](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items` in order, computing the next item in a background thread."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(list, islice(iterator, 1))
        while next_items := future.result():
            future = executor.submit(list, islice(iterator, 1))
            yield next_items.pop()
