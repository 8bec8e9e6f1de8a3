"""The start of a sorted sequence that is too long to keep in memory."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=bytes | tuple[Any, ...])

OFFSET = {"ge": 0, "le": 2**53}
"""Field metadata for the offset of a page."""

_SLACK = 4096


class TopN(Generic[T]):
    """Keeps the `size` least of the items that it is given."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._items: list[T] = []

    def add(self, items: Iterable[T]) -> None:
        self._items += items
        if len(self._items) > 2 * self._size + _SLACK:
            self.sorted()

    def sorted(self) -> list[T]:
        self._items.sort()
        del self._items[self._size :]
        return self._items
