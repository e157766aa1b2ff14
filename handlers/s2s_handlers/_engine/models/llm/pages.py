"""Allocates the KV cache's pages, with prefix caching: a prompt reuses pages that hold the same prefix.

Calls therefore share the pages of their instructions, and a call's history stays cached between turns for as
long as there is room.
"""

import hashlib
from array import array
from collections import Counter
from collections.abc import Sequence

from s2s_handlers._engine.common.config import PAGE_SIZE


def extend_keys(keys: list[bytes], tokens: Sequence[int]) -> None:
    """Append a key for each new full page: a hash of that page's tokens and of all tokens before them."""
    for start in range(len(keys) * PAGE_SIZE, len(tokens) - PAGE_SIZE + 1, PAGE_SIZE):
        content = array("i", tokens[start : start + PAGE_SIZE]).tobytes()
        keys.append(hashlib.blake2b((keys[-1] if keys else b"") + content, digest_size=16).digest())


class PagePool:
    def __init__(self, count: int) -> None:
        self._free = list(reversed(range(count)))
        self._evictable: dict[int, None] = {}  # cached but unused, the least recently used first
        self._ref_counts: Counter[int] = Counter()
        self._pages: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}

    def reserve(self, keys: Sequence[bytes], count: int) -> tuple[list[int], int] | None:
        """Returns `count` pages and how many of them were found by `keys`, or None if there is no room."""
        pages = []
        for key in keys:
            if key not in self._pages:
                break
            pages.append(self._pages[key])
        cached = len(pages)
        if count - cached > len(self._free) + len(self._evictable) - sum(
            page in self._evictable for page in pages
        ):
            return None
        for page in pages:
            self._evictable.pop(page, None)
        pages += [self._free.pop() if self._free else self._evict() for _ in range(count - cached)]
        self._ref_counts.update(pages)
        return pages, cached

    def cache_page(self, page: int, key: bytes) -> None:
        """Offer a page for reuse. It must be full, so that it is never written again."""
        if key not in self._pages:
            self._pages[key], self._keys[page] = page, key

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # a history's end is evicted first, as it is useless without its start
            self._ref_counts[page] -= 1
            if not self._ref_counts[page]:
                if page in self._keys:
                    self._evictable[page] = None
                else:
                    self._free.append(page)

    def _evict(self) -> int:
        page = next(iter(self._evictable))
        del self._evictable[page], self._pages[self._keys.pop(page)]
        return page
