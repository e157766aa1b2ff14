"""The handler's side of Whisper in the engine."""

from s2s_handlers._engine import client
from s2s_handlers._engine.messages import EngineError

from .messages import WINDOW_SAMPLES, Output, Request


class WhisperClient(client.Client):
    name = "Whisper"
    opener = f"{__package__}.startup:open_runner"

    def submit(self, request: Request) -> client.QueuedStream[Output]:
        if len(request.samples) > WINDOW_SAMPLES:
            raise EngineError("Whisper hears at most 30 s at once")
        if not 0 < len(request.prompt) <= self.ready.context - request.max_tokens:
            sizes = f"{len(request.prompt)} tokens and {request.max_tokens} more"
            raise EngineError(f"Whisper cannot take {sizes}: its context is {self.ready.context}")
        return self.start(client.QueuedStream[Output](self), request)
