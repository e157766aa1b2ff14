"""Hands out the pages of the key-value cache, and finds a prompt's earlier pages by its tokens alone.

So calls share their instructions' pages, and a call's history stays cached between turns while there is room.
"""

import hashlib
from array import array
from collections import Counter
from collections.abc import Sequence

from s2s_handlers._engine.common.config import PAGE_ROWS


def extend_keys(keys: list[bytes], tokens: Sequence[int]) -> None:
    """Add a key for each further full page. It is a digest of that page's tokens and all before them."""
    for start in range(len(keys) * PAGE_ROWS, len(tokens) - PAGE_ROWS + 1, PAGE_ROWS):
        content = array("i", tokens[start : start + PAGE_ROWS]).tobytes()
        keys.append(hashlib.blake2b((keys[-1] if keys else b"") + content, digest_size=16).digest())


class PagePool:
    def __init__(self, count: int) -> None:
        self._empty = list(reversed(range(count)))
        self._idle: dict[int, None] = {}  # cached pages that nobody uses, the longest unused first
        self._users: Counter[int] = Counter()
        self._pages: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}

    def reserve(self, keys: Sequence[bytes], count: int) -> tuple[list[int], int] | None:
        """`count` pages, and how many of them hold the first `keys` already. None if there is no room."""
        pages = []
        for key in keys:
            if key not in self._pages:
                break
            pages.append(self._pages[key])
        cached = len(pages)
        if count - cached > len(self._empty) + len(self._idle) - sum(page in self._idle for page in pages):
            return None
        for page in pages:
            self._idle.pop(page, None)
        pages += [self._empty.pop() if self._empty else self._evict() for _ in range(count - cached)]
        self._users.update(pages)
        return pages, cached

    def remember(self, page: int, key: bytes) -> None:
        """The page is full, and will not be written again."""
        if key not in self._pages:
            self._pages[key], self._keys[page] = page, key

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # a history's end is evicted first, as it is useless without its start
            self._users[page] -= 1
            if not self._users[page]:
                if page in self._keys:
                    self._idle[page] = None
                else:
                    self._empty.append(page)

    def _evict(self) -> int:
        page = next(iter(self._idle))
        del self._idle[page], self._pages[self._keys.pop(page)]
        return page
