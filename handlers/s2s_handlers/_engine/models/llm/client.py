"""The handler's side of the LLM in the engine."""

from s2s_handlers._engine import client
from s2s_handlers._engine.messages import EngineError

from .messages import Output, Pace, Request

_PACE_STEP = 0.05  # seconds; a smaller change of the due time is not worth a message


class Stream(client.QueuedStream[Output]):
    """Yields one output for each step that included this request."""

    _due = 0.0

    def pace(self, due: float) -> None:
        """Tell the engine that the next token is not needed before `due`, a `time.monotonic` value."""
        if due > self._due + _PACE_STEP:
            self._due = due
            self.send(Pace(self.number, due))


class LLMClient(client.Client):
    name = "The LLM"
    opener = f"{__package__}.startup:open_runner"

    def submit(self, request: Request) -> Stream:
        if not 0 < len(request.tokens) <= self.ready.context - request.max_tokens:
            sizes = f"{len(request.tokens)} tokens and {request.max_tokens} more"
            raise EngineError(f"The LLM cannot take {sizes}: its context is {self.ready.context}")
        return self.start(Stream(self), request)
