"""Share independent pieces of work among threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def for_each(work: Callable[[Any], None], items: Iterable[Any], n_threads: int) -> None:
    """Call `work` on each item. With one thread, that is the caller's."""
    if n_threads == 1:
        list(map(work, items))
        return
    with ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(work, items))
