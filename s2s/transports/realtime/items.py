"""The conversation as a client knows it. It holds each item's order and kind; the history holds the text.

The two differ: the history also holds the server's own tool calls, and replies that said nothing.
"""

from dataclasses import dataclass
from typing import Any, Literal

from s2s.messages import Message

MAX_ITEMS = 4096  # far more than a history keeps

Json = dict[str, Any]
Status = Literal["in_progress", "completed", "incomplete"]


@dataclass
class Item:
    id: str
    spoken: bool = False
    status: Status = "completed"

    def describe(self, message: Message) -> Json:
        item = {"id": self.id, "object": "realtime.item", "status": self.status}
        if message.tool_calls:
            call = message.tool_calls[0]
            arguments = "" if self.status == "in_progress" else call.arguments or "{}"
            return {
                **item,
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": arguments,
            }
        if message.role == "tool":
            return {
                **item,
                "type": "function_call_output",
                "call_id": message.call_id,
                "output": message.text,
            }
        side = "output" if message.role == "assistant" else "input"
        kind, field = ("audio", "transcript") if self.spoken else ("text", "text")
        content = [] if self.status == "in_progress" else [{"type": f"{side}_{kind}", field: message.text}]
        return {**item, "type": "message", "role": message.role, "content": content}


class Items:
    def __init__(self) -> None:
        self._items: dict[str, Item] = {}
        self._order: list[str] = []

    def __contains__(self, item_id: str) -> bool:
        return item_id in self._items

    def get(self, item_id: str) -> Item:
        return self._items.get(item_id) or Item(item_id)

    def before(self, item_id: str) -> str | None:
        index = self._order.index(item_id) if item_id in self._items else 0
        return self._order[index - 1] if index else None

    def add(self, item: Item, after: str | None = None) -> None:
        """At the end, unless `after` is "root" or an id that the client knows."""
        self.remove(item.id)  # an id is free again once the history has dropped it
        index = self._order.index(after) + 1 if after and after in self._items else len(self._order)
        self._order.insert(0 if after == "root" else index, item.id)
        self._items[item.id] = item
        if len(self._items) > MAX_ITEMS:
            self.remove(next(iter(self._items)))

    def remove(self, item_id: str) -> None:
        if self._items.pop(item_id, None):
            self._order.remove(item_id)
