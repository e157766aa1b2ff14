"""Runs the three parts of a Parakeet TDT checkpoint."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from s2s import S2SError
from s2s.audio import LISTENING_RATE
from s2s.messages import Samples
from s2s_handlers._shared.cpu import onnx_session
from s2s_handlers._shared.hub import converted, fetch, read_json
from s2s_handlers._shared.mel import mel_filters
from s2s_handlers._shared.weights import Weights
from s2s_handlers.stt._pauses import LONGEST_PIECE

Floats = NDArray[np.float32]

_HOP, _WINDOW, _FFT = 160, 400, 512  # samples
_HOPS_IN_A_FRAME = 8
_ONLY_FORM = {
    "subsampling_factor": _HOPS_IN_A_FRAME,
    "scale_input": False,
    "attention_bias": False,
    "convolution_bias": False,
}
_MAX_FRAMES = (LONGEST_PIECE + 1) * LISTENING_RATE // (_HOP * _HOPS_IN_A_FRAME)


class Network:
    def __init__(self, model: str, threads: int) -> None:
        def convert(target: Path) -> None:
            from s2s_handlers.stt._parakeet.graphs import write_graphs

            write_graphs(config, weights, _MAX_FRAMES, target)

        # First, so that the wrong kind costs no large download.
        config = read_json(fetch(model, ["config.json"]) / "config.json")
        if config.get("model_type") != "parakeet_tdt":
            raise S2SError(f"{model} is not a Parakeet TDT model in the format of transformers.")
        for key, value in _ONLY_FORM.items():
            if config["encoder_config"].get(key) != value:
                raise S2SError(f"s2s runs only a Parakeet whose {key} is {value}, and {model} differs.")
        folder = fetch(model, ["config.json", "tokenizer.json", "model.safetensors"])
        weights = Weights(folder)
        graphs = converted([*weights.files, folder / "config.json"], f"parakeet-1-{_MAX_FRAMES}", convert)
        self._encoder = onnx_session(graphs / "encoder.onnx", threads)
        # These steps are too short to share.
        self._predictor, self._joint = (
            onnx_session(graphs / f"{it}.onnx", 1) for it in ("predictor", "joint")
        )
        self._filters = mel_filters(config["encoder_config"]["num_mel_bins"], _FFT)
        self._heads = config["encoder_config"]["num_attention_heads"]
        ids = read_json(folder / "tokenizer.json")["model"]["vocab"]
        self.spellings = ["" if it[0] == "<" else it.replace("▁", " ") for it in sorted(ids, key=ids.get)]
        self.blank: int = config["blank_token_id"]  # it means no token, and also starts the text
        self.durations: list[int] = config["durations"]  # in frames
        self.first_state = np.zeros(2 * config["num_decoder_layers"] * config["decoder_hidden_size"], "f")

    def encode(self, samples: Samples) -> Floats:
        """One row for each frame of 80 ms."""
        mels = self._log_mel(samples)
        frames = np.arange(-(-len(mels) // _HOPS_IN_A_FRAME))
        distances = np.tile(frames[:, None] - frames + _MAX_FRAMES - 1, (self._heads, 1, 1))
        return self._encoder.run(None, {"mels": mels[None, None], "distances": distances})[0]

    def predict(self, tokens: list[int], states: Floats) -> list[Floats]:
        """Each text's prediction and state, after one more token."""
        return self._predictor.run(None, {"tokens": np.array(tokens, np.int64), "states": states})

    def join(self, frame: Floats, predictions: Floats) -> list[Floats]:
        """For each text, the log probabilities of its next token, and of that token's durations."""
        return self._joint.run(None, {"frame": frame, "predictions": predictions})

    def _log_mel(self, samples: Samples) -> Floats:
        """Each band is normalised over the clip."""
        emphasised = np.pad(np.append(samples[:1], samples[1:] - 0.97 * samples[:-1]), _WINDOW // 2)
        windows = np.lib.stride_tricks.sliding_window_view(emphasised, _WINDOW)[::_HOP][:-1]
        power = np.square(np.abs(np.fft.rfft(windows * np.hanning(_WINDOW).astype(np.float32), _FFT)))
        # Not `@`: BLAS would wake threads that go on spinning while the encoder needs their cores.
        levels = np.log(np.einsum("mf,tf->tm", self._filters, power) + 2**-24)
        return ((levels - levels.mean(0)) / (levels.std(0, ddof=1) + 1e-5)).astype(np.float32)
