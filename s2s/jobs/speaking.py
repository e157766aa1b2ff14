"""A quicker way to serve speech, which a TTS handler may offer beside `process`."""

from collections.abc import AsyncIterable
from typing import Protocol, runtime_checkable

from s2s.jobs.job import Job
from s2s.messages import Audio


@runtime_checkable
class SpeaksWithoutWaiting(Protocol):
    """For a TTS that only waits for an engine or a server. The speech API then needs no thread for it.

    That matters under load: threads that take turns at the interpreter lock delay every stream.
    """

    def speak_without_waiting(self, text: str, job: Job) -> AsyncIterable[Audio] | None:
        """Start to speak, or return None if the text holds nothing to say.

        It is called and iterated on the server's event loop, so neither may block. The iteration must end
        when the job is cancelled, which every job is in the end. Raise `Overloaded` if there is no room.
        """
