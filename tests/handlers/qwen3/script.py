"""A network that plays a script, for the real engine to run."""

import numpy as np

from s2s_handlers._engine.models.qwen3_tts.backend import Limits
from s2s_handlers._engine.models.qwen3_tts.network.config import read_config

FRAME = 1920


class Script:
    """Frame i is at `levels[i]`, and the end code follows the last; if `endless`, the last repeats."""

    limits = Limits(streams=2, batch_rows=128, batch_frames=16, pages=512)

    def __init__(self, folder):
        self.config, self.levels, self.endless, self.sequences = read_config(folder), [0.5] * 3, False, []

    def open(self, seq):
        self.sequences.append(seq)
        return 0

    def run_talker(self, batch):
        pass

    def run_code_predictor(self, sequences):
        ended = [
            seq.may_end and not self.endless and seq.num_generated >= len(self.levels) for seq in sequences
        ]
        return np.array([[self.config.ids.end * end] + [0] * 15 for end in ended])

    def run_codec(self, batch):
        frames = [seq.num_decoded + index for seq, count in batch for index in range(count)]
        return np.float32([np.full(FRAME, self.levels[min(it, len(self.levels) - 1)]) for it in frames])
