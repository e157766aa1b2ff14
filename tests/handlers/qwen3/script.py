"""A network that plays a script, for the real engine to run."""

import numpy as np

from s2s_handlers._engine.models.qwen3_tts.backend import Limits
from s2s_handlers._engine.models.qwen3_tts.network.config import read_config

FRAME = 1920


class Script:
    """Frame i is at `levels[i]`, and the end code follows the last; if `endless`, the last repeats."""

    limits = Limits(streams=2, batch_rows=128, batch_frames=16, pages=512)

    def __init__(self, folder):
        self.config, self.levels, self.endless, self.rows = read_config(folder), [0.5] * 3, False, []

    def open(self, row):
        self.rows.append(row)
        return 0

    def talk(self, shares):
        pass

    def predict(self, rows):
        ended = [row.may_end and not self.endless and row.made >= len(self.levels) for row in rows]
        return np.array([[self.config.ids.end * end] + [0] * 15 for end in ended])

    def render(self, shares):
        frames = [row.rendered + index for row, count in shares for index in range(count)]
        return np.float32([np.full(FRAME, self.levels[min(it, len(self.levels) - 1)]) for it in frames])
