"""Ollama unloads an idle model, and is silent while it loads. Only its own API tells that from a hang."""

import json
import logging
import time
from contextlib import suppress

from s2s import Job, S2SError
from s2s_handlers._shared.openai import MAX_LOAD_SECONDS, ApiClient

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 10.0  # seconds for which a model that was there is taken to be there still


class Ollama:
    def __init__(self, server: ApiClient, model: str) -> None:
        self._server = server
        self._model = model
        self._seen_until = 0.0
        self.loading = False
        self.on_gpu = False  # the whole model is known to be
        self.context: int | None = None  # tokens; it cuts a longer prompt without a word

    def wake(self, job: Job) -> None:
        """Begin to load the model, unless it is in memory."""
        if self.loading or time.monotonic() < self._seen_until:
            return
        with suppress(S2SError, ValueError, TypeError, KeyError, AttributeError):  # the reply will tell
            running = json.loads(b"".join(self._server.request("GET", "../api/ps", job, timeout=1)))
            names = (self._model.lower(), f"{self._model.lower()}:latest")
            found = next((model for model in running["models"] if model["name"].lower() in names), None)
            self._seen_until = time.monotonic() + _RECHECK_SECONDS
            if found:
                self.context = found.get("context_length")
                self.on_gpu = found["size_vram"] >= found["size"]
            else:
                log.info("Ollama is loading %s", self._model)
                self.loading = True
                # With no prompt it only loads. The job is its own, as a hang-up would abort the load.
                request = {"model": self._model, "stream": False}
                body = self._server.request(
                    "POST", "../api/generate", Job(), json=request, timeout=MAX_LOAD_SECONDS
                )
                body.task.add_done_callback(lambda _: setattr(self, "loading", False))
