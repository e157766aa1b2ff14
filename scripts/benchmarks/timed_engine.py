"""Qwen3-TTS with a stand-in for the GPU, to try the scheduler, the server and the client under load.

Each step takes as long as docs/performance.md measured on an H100, and makes a hum. All else is real.
Run it from the root of the clone:

    python -c "from s2s_pipelines.bench.random_qwen3 import write_checkpoint as w; w('tiny', 'tiny')"
    python -m s2s_pipelines bench tts --serve --set tts.type=scripts.benchmarks.timed_engine:TimedTTS \
        --set tts.model=./tiny --rates 50:60
"""

import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from s2s_handlers._engine.models.qwen3_tts.backend import Limits
from s2s_handlers._engine.models.qwen3_tts.client import Qwen3TTSClient
from s2s_handlers._engine.models.qwen3_tts.network.config import FRAME_CODES, FRAME_SAMPLES, read_config
from s2s_handlers.tts.qwen3 import backends
from s2s_handlers.tts.qwen3.handler import Qwen3TTS

TALKER_MS = (1, 32, 128), (1.17, 1.92, 2.81)
PREDICTOR_MS = (1, 32, 128), (1.44, 2.25, 3.82)
CODEC_MS = (2, 32), (0.53, 1.09)
HUM = 0.3 * np.sin(np.arange(FRAME_SAMPLES, dtype=np.float32) * np.float32(np.pi / 48))


class TimedBackend:
    def __init__(self, setup):
        profile = setup.profile
        self.config = read_config(setup.folder)
        self.limits = Limits(profile.max_streams, profile.batch_rows, profile.batch_frames, 4096)
        self._free_at = 0.0

    def open(self, seq):
        return 0

    def run_talker(self, batch):
        wait = all(seq.num_delivered for seq, _ in batch)  # as the fast backend does
        self._occupy(sum(count for _, count in batch), TALKER_MS, wait)

    def run_code_predictor(self, sequences):
        self._occupy(len(sequences), PREDICTOR_MS)
        return np.zeros((len(sequences), FRAME_CODES), np.int64)

    def start_code_predictor(self, seq):
        self._occupy(1, PREDICTOR_MS, wait=False)
        done_at = self._free_at

        def wait_for_codes():
            time.sleep(max(0, done_at - time.monotonic()))
            return np.zeros((1, FRAME_CODES), np.int64)

        return wait_for_codes

    def run_codec(self, batch):
        self._occupy(frames := sum(count for _, count in batch), CODEC_MS)
        return np.tile(HUM, (frames, 1))

    def _occupy(self, size, table, wait=True):
        self._free_at = max(self._free_at, time.monotonic()) + np.interp(size, *table) / 1000
        if wait:
            time.sleep(max(0, self._free_at - time.monotonic()))


def open_backend(setup):
    return TimedBackend(setup), "a stand-in with an H100's step times", True


class TimedTTS(Qwen3TTS):
    def __init__(self, model: str):
        def start(_backend, setup, *_, **__):
            return Qwen3TTSClient(replace(setup, backend=open_backend), process=True)

        with patch.object(backends, "start", start):
            super().__init__(model, "cpu")
