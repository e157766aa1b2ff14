"""What was said in a call, within a bound."""

from dataclasses import dataclass, replace

from s2s.errors import Refused
from s2s.messages import Message, Prompt, Settings
from s2s.script import Script

_MESSAGE_OVERHEAD = 16  # characters' worth of a chat template's markers
_NO_RESULT = "No result yet: the tool is still running."


@dataclass(eq=False)
class Entry:
    id: str
    message: Message
    script: Script | None = None  # of a spoken reply, so that a client can cut it later
    seconds: float = 0.0  # of that reply's audio, played
    completed: bool = False

    @property
    def size(self) -> int:
        calls = sum(len(call.name) + len(call.arguments) for call in self.message.tool_calls)
        return len(self.message.text) + calls + _MESSAGE_OVERHEAD


class History:
    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self._entries: list[Entry] = []

    def get(self, entry_id: str) -> Entry:
        for entry in self._entries:
            if entry.id == entry_id:
                return entry
        raise Refused("unknown_id", f"There is no item {entry_id!r} in the conversation.")

    def add(self, entry: Entry, after: str | None = None) -> str | None:
        """At the end, unless `after` is an id or "root". Returns the id of the entry before it."""
        if any(other.id == entry.id for other in self._entries):
            raise Refused("bad_value", f"The id {entry.id!r} is taken.")
        if after is None:
            index = len(self._entries)
        else:
            index = 0 if after == "root" else self._entries.index(self.get(after)) + 1
        self._entries.insert(index, entry)
        previous = self._entries[index - 1].id if index else None
        self.trim(eagerly=entry.message.role == "assistant")
        return previous

    def delete(self, entry_id: str) -> None:
        self._entries.remove(self.get(entry_id))

    def remove_question(self) -> tuple[str, ...]:
        """Remove what the user has said since the last words of the assistant. Returns the ids."""
        removed = []
        for entry in reversed(self._entries):
            if entry.message.role == "user":
                removed.append(entry)
            elif entry.message.role == "assistant" and (entry.message.text or entry.message.tool_calls):
                break
        self._entries = [entry for entry in self._entries if entry not in removed]
        return tuple(entry.id for entry in reversed(removed))

    def truncate(self, entry_id: str, seconds: float) -> Entry:
        entry = self.get(entry_id)
        if entry.script is None:
            raise Refused("unknown_id", f"{entry_id!r} is not a spoken reply.")
        if seconds < 0 or (entry.completed and seconds > entry.seconds + 0.05):
            raise Refused("bad_value", f"That reply has {entry.seconds * 1000:.0f} ms of audio.")
        if seconds < entry.seconds:  # a client that counts on through a pause overestimates
            entry.seconds, entry.message = seconds, replace(entry.message, text=entry.script.heard(seconds))
        return entry

    def awaits(self, call_id: str | None) -> bool:
        """That tool call is in the history, and has no result."""
        messages = [entry.message for entry in self._entries]
        called = any(call.id == call_id for message in messages for call in message.tool_calls)
        return called and all(message.call_id != call_id for message in messages)

    def prompt(self, settings: Settings, pending: str | None = None) -> Prompt:
        """In the shape that chat templates insist on: roles alternate, and each tool call has a result."""
        said = [Message("system", settings.instructions), *self._paired(), Message("user", pending or "")]
        messages: list[Message] = []
        for message in said:
            last = messages[-1] if messages else None
            if not (message.text or message.tool_calls or message.call_id):
                continue
            if last and last.role == message.role != "tool":
                messages[-1] = replace(message, text=f"{last.text} {message.text}".strip())
            else:
                messages.append(message)
        return Prompt(tuple(messages), settings.tools if settings.tool_choice != "none" else ())

    def _paired(self) -> list[Message]:
        """A call stands with its result, where the result came: a late one is then the latest news."""
        messages = [entry.message for entry in self._entries]
        calls = {call.id: call for message in messages for call in message.tool_calls}
        answered = {message.call_id for message in messages}
        paired = []
        for message in messages:
            if message.role != "tool":
                paired.append(replace(message, tool_calls=()))
            elif message.call_id in calls:
                paired += [Message("assistant", "", (calls[message.call_id],)), message]
            for call in message.tool_calls:
                if call.id not in answered:
                    paired += [
                        Message("assistant", "", (call,)),
                        Message("tool", _NO_RESULT, call_id=call.id),
                    ]
        return paired

    def trim(self, coming: int = 0, eagerly: bool = True) -> bool:
        """Returns whether anything went. `coming` is the size of an entry that is about to be added."""
        # A trim voids the LLM's prompt cache, so trim seldom and by half, and if possible around a
        # reply, when there is time to fill the cache again.
        entries, size = self._entries, coming + sum(entry.size for entry in self._entries)
        if size <= self._max_chars * (1 if eagerly else 2):
            return False
        before = len(entries)
        asked = [index for index, entry in enumerate(entries) if entry.message.role == "user"]
        # The present exchange stays, unless it alone is far past the bound.
        kept = len(entries) - asked[-1] if asked and size < 8 * self._max_chars else 2
        while len(entries) > kept and (size > self._max_chars // 2 or entries[0].message.role != "user"):
            size -= entries.pop(0).size
        return len(entries) < before
