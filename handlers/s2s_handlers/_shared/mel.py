"""The mel filters of Whisper, Smart Turn and Parakeet."""

import numpy as np
from numpy.typing import NDArray


def mel_filters(count: int, fft: int = 400) -> NDArray[np.float32]:
    """Triangles of equal area over the bins of an FFT at 16 kHz, one in each row."""
    # Slaney's scale: 15 mels up to 1 kHz, evenly, and then 27 more for each factor of 6.4.
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))[:, None]
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, 8000, fft // 2 + 1)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(0)
    return (triangles * 2 / (high - low)).astype(np.float32)
