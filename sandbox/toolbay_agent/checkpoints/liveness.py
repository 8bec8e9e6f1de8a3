"""Which objects some trees need, and what those weigh."""

import contextlib
from collections.abc import Iterable

from toolbay_agent.checkpoints.store import Damaged, Store
from toolbay_agent.checkpoints.trees import blocks_of, entries_in, leaves_of


class Live:
    def __init__(self, store: Store) -> None:
        self.objects: set[bytes] = set()
        self.size_bytes = 0
        self._store = store
        self._read: set[bytes] = set()

    def add(self, trees: Iterable[bytes], max_bytes: float = float("inf")) -> bool:
        """Take in the trees, unless all together would then pass `max_bytes`."""
        store, pending = self._store, list(trees)
        objects: set[bytes] = set()
        read: set[bytes] = set()
        while pending:
            objects.add(tree := pending.pop())
            # A damaged checkpoint must not keep the others from being cleaned up.
            with contextlib.suppress(Damaged):
                for leaf in set(leaves_of(store, tree)) - self._read - read:
                    read.add(leaf)
                    for entry in entries_in(store, [leaf]).values():
                        if entry.is_directory:
                            pending.append(entry.digest)
                        elif entry.mode:
                            objects.update([entry.digest, *blocks_of(store, entry)])
        objects = (objects | read) - self.objects
        if (size := self.size_bytes + store.weight(objects)) > max_bytes:
            return False
        self.objects |= objects
        self._read |= read
        self.size_bytes = size
        return True
