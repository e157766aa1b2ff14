"""Finds the text in a transducer's frames. Each token also says how many frames to move on."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from s2s_handlers.stt._parakeet.network import Floats, Network

BEAMS = 8
_MARGIN = 7.0  # of log probability. A path that falls this far behind is not followed.
_MAX_TOKENS_IN_A_FRAME = 4


@dataclass(frozen=True)
class Path:
    """One text, as far as some frame."""

    text: str
    tokens: tuple[int, ...]
    heard: float  # the log probability of this text, over the timings that were followed
    gain: float  # for being what was expected

    @property
    def score(self) -> float:
        return self.heard + self.gain


def follow_likeliest(network: Network, frames: Floats) -> tuple[str, float]:
    """The greedy reading, and the log probability of its least sure piece of a word."""
    prediction, state = network.predict([network.blank], network.first_state[None])
    text, least, now, stalled = "", 0.0, 0, 0
    while now < len(frames):
        [tokens], [durations] = network.join(frames[now], prediction)
        token, duration = int(tokens.argmax()), network.durations[durations.argmax()]
        if token != network.blank:
            text += (piece := network.spellings[token])
            least = min(least, float(tokens[token])) if any(map(str.isalnum, piece)) else least
            prediction, state = network.predict([token], state)
        stalled = 0 if duration or token == network.blank else (stalled + 1) % _MAX_TOKENS_IN_A_FRAME
        now += duration or not stalled
    return text.strip(), least


def search(network: Network, frames: Floats, gain: Callable[[str], float]) -> list[Path]:
    """The best first. `gain` is asked about unfinished texts too. A finished one ends in a space."""
    predictor = _Predictor(network)
    waiting: defaultdict[int, dict[str, Path]] = defaultdict(dict)  # by frame, and then by text
    waiting[0][""] = Path("", (network.blank,), 0, 0)
    for now, frame in enumerate(frames):
        for _ in range(_MAX_TOKENS_IN_A_FRAME):
            ahead = max((path.score for paths in waiting.values() for path in paths.values()), default=0)
            if not (paths := _best(waiting.pop(now, {}), ahead - _MARGIN)):
                break
            tokens, durations = network.join(frame, predictor.predictions(paths))
            for path, token_odds, duration_odds in zip(paths, tokens, durations, strict=True):
                for token in _likely(token_odds, _MARGIN, BEAMS):
                    is_blank = token == network.blank
                    text = path.text if is_blank else path.text + network.spellings[token]
                    said = path.tokens if is_blank else (*path.tokens, token)
                    for index in _likely(duration_odds, _MARGIN / 2, 2):
                        heard = path.heard + float(token_odds[token] + duration_odds[index])
                        then = min(now + max(network.durations[index], is_blank), len(frames))
                        _merge(waiting[then], Path(text, said, heard, gain(text)))
        for path in waiting.pop(now, {}).values():
            _merge(waiting[now + 1], path)
    ended = {text: replace(path, gain=gain(f"{text} ")) for text, path in waiting[len(frames)].items()}
    return _best(ended, -np.inf)


def _best(paths: dict[str, Path], least: float) -> list[Path]:
    return sorted((it for it in paths.values() if it.score >= least), key=lambda it: -it.score)[:BEAMS]


def _likely(odds: Floats, margin: float, most: int) -> list[int]:
    near = np.flatnonzero(odds > odds.max() - margin)
    return near[np.argsort(-odds[near])[:most]].tolist()


def _merge(paths: dict[str, Path], new: Path) -> None:
    if old := paths.get(new.text):
        likelier = max(old, new, key=lambda it: it.heard)
        new = replace(likelier, heard=float(np.logaddexp(old.heard, new.heard)))
    paths[new.text] = new


class _Predictor:
    """Many paths have the same tokens, so each run of tokens is read once."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._states = {tuple[int, ...](): network.first_state}
        self._predictions: dict[tuple[int, ...], Floats] = {}

    def predictions(self, paths: list[Path]) -> Floats:
        if new := [path.tokens for path in paths if path.tokens not in self._predictions]:
            before = np.stack([self._states[tokens[:-1]] for tokens in new])
            predictions, states = self._network.predict([tokens[-1] for tokens in new], before)
            self._predictions.update(zip(new, predictions, strict=True))
            self._states.update(zip(new, states, strict=True))
        return np.stack([self._predictions[path.tokens] for path in paths])
