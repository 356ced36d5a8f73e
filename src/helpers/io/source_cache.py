"""Cache what is decoded from a file, for all threads and for unpickled copies of the function that reads it."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from helpers.io.files import get_file_version

# An entry may hold a file descriptor, of which macOS allows 256.
MAX_ENTRY_COUNT = 64


class SourceCache[T]:
    """A least-recently-used cache. Threads that miss it together wait for one call of `decode_source`.

    Parameters
    ----------
    decode_source : callable
        Computes a value from a `LazyImage.load_content`. An exception is not cached.
    measure_cost : callable
        Returns a value's fraction of the capacity. An entry is evicted when more recent ones exceed the capacity.
    """

    def __init__(self, decode_source: Callable[[Callable[[], Any]], T], measure_cost: Callable[[T], float]):
        self._decode_source = decode_source
        self._measure_cost = measure_cost
        self._futures: OrderedDict[Hashable, Future[T]] = OrderedDict()
        self._lock = threading.Lock()

    def load_value(self, load_content: Callable[[], Any]) -> T:
        """Return the value for the current version of the file. `load_content` must have hashable arguments."""
        key = _derive_key(load_content)
        new_future: Future[T] = Future()
        with self._lock:
            future = self._futures.setdefault(key, new_future)
            self._futures.move_to_end(key)
        if future is new_future:
            try:
                value = self._decode_source(load_content)
            except BaseException as error:
                with self._lock:
                    del self._futures[key]
                future.set_exception(error)
                raise
            future.set_result(value)
            self._evict_entries()
        return future.result()

    def _evict_entries(self) -> None:
        total_cost = 0.0
        with self._lock:
            entries = [(key, future) for key, future in reversed(self._futures.items()) if future.done()]
            for index, (key, future) in enumerate(entries):
                if total_cost > 1 or index >= MAX_ENTRY_COUNT:
                    del self._futures[key]
                total_cost += self._measure_cost(future.result())


def _derive_key(value: Any) -> Hashable:
    """A `partial` compares by identity, which pickling loses, so compare its parts and the version of each path."""
    if isinstance(value, functools.partial):
        return value.func, *map(_derive_key, value.args), *value.keywords.items()
    return (value, get_file_version(value)) if isinstance(value, Path) else value
