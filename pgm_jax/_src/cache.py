"""The one cache of plans: whatever is worked out on the host from structure alone.

It is bounded by bytes and not by a count, since one plan may hold a few numbers or a few hundred
megabytes of indices. `pgm.clear_caches` empties it.
"""

import collections
import functools
import itertools
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

BUDGET = 2**30
"""The bytes past which the entries that were used longest ago are dropped."""

_ALWAYS_KEPT = 64
"""One question has about this many entries, and would be planned at every call if any went."""

_SAMPLE = 8
"""The members of a large container from which the size of the others is judged."""

_ABSENT: Any = object()


class _Store:
    """Parts of a plan are built when first run, so it is measured once it is no longer recent."""

    def __init__(self) -> None:
        self.recent: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
        self.older: collections.OrderedDict[Hashable, tuple[Any, int]] = collections.OrderedDict()
        self.bytes = 0

    def get(self, key: Hashable) -> Any:
        if (found := self.recent.get(key, _ABSENT)) is not _ABSENT:
            self.recent.move_to_end(key)
        elif key in self.older:
            found, size = self.older.pop(key)
            self.recent[key], self.bytes = found, self.bytes - size
        return found

    def add(self, key: Hashable, plan: Any) -> None:
        if self.get(key) is _ABSENT:
            self.recent[key] = plan
        while len(self.recent) > _ALWAYS_KEPT:
            entry = self.recent.popitem(last=False)
            size = _size_of(entry, set())
            self.older[entry[0]], self.bytes = (entry[1], size), self.bytes + size
        while self.bytes > BUDGET:
            self.bytes -= self.older.popitem(last=False)[1][1]


_store, _lock = _Store(), threading.Lock()


def cached(plan: Callable[P, T]) -> Callable[P, T]:
    """Keep the results of a function, or the instances of a class, by their arguments."""

    @functools.wraps(plan, updated=())
    def lookup(*arguments: P.args, **keywords: P.kwargs) -> T:
        key = (plan, arguments, *keywords.items())
        with _lock:
            found = _store.get(key)
        if found is _ABSENT:
            found = plan(*arguments, **keywords)
            with _lock:
                _store.add(key, found)
        return found

    return lookup


def clear() -> None:
    """Drop every plan."""
    global _store
    _store = _Store()


def _size_of(value: Any, seen: set[int]) -> int:
    """About how many bytes this keeps alive. What several plans share counts for each."""
    if id(value) in seen or callable(value):
        return 0
    seen.add(id(value))
    if isinstance(size := getattr(value, "nbytes", None), int):
        return size
    if isinstance(value, dict):
        members = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        members = value
    else:
        return sys.getsizeof(value) + _size_of(getattr(value, "__dict__", None), seen)
    # A short container may be a record, whose members differ too much to be sampled.
    stride = 1 if len(members) <= 8 * _SAMPLE else len(members) // _SAMPLE
    sample = itertools.islice(members, 0, None, stride)
    return sys.getsizeof(value) + stride * sum(_size_of(member, seen) for member in sample)
