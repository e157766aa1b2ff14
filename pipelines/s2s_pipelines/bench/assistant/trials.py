"""The benchmark's trials, and the figures that their rows add up to."""

import math
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from s2s_pipelines.assistant import Assistant
from s2s_pipelines.bench.assistant.caller import Caller
from s2s_pipelines.bench.assistant.honesty import declines
from s2s_pipelines.bench.assistant.request_set import Request, home_request, read_conversations, read_requests
from s2s_pipelines.bench.assistant.scoring import Outcome, is_right, is_stuck, misheard_words
from s2s_pipelines.bench.call_clips import Clip, read_set

T = TypeVar("T")
Row = dict[str, Any]

_TIMED_REQUESTS = 25  # of each kind


class Trials:
    """Each request gets a new call. `speak(text, number)` gives it as audio."""

    def __init__(
        self,
        assistant: Assistant,
        part: str,
        sample: int | None,
        speak: Callable[[str, int], Clip],
        recordings: Path | None,
    ) -> None:
        self._assistant, self._part, self._sample = assistant, part, sample
        self._speak, self._recordings = speak, recordings

    def run(self, name: str) -> Iterator[Row]:
        match name:
            case "conversations":
                for turns in _draw(read_conversations(self._part), self._sample):
                    yield from self._converse(turns)
            case "spoken":
                for number, request in enumerate(self._requests("skill")):
                    yield self._ask(request, self._speak(request.text, number))
            case "home":
                assert self._recordings
                for clip in _draw(read_set(self._recordings, "commands-home"), self._sample):
                    yield self._ask(home_request(clip.labels["file"], clip.labels["transcript"]), clip)
            case "latency":
                for kind in ("skill", "knowledge"):
                    requests = [it for it in read_requests(self._part) if it.kind == kind and not it.given]
                    for number, request in enumerate(_draw(requests, self._sample or _TIMED_REQUESTS)):
                        yield self._time(request, self._speak(request.text, number))
            case _:
                yield from map(self._ask, self._requests(name))

    def _requests(self, kind: str) -> list[Request]:
        return _draw([request for request in read_requests(self._part) if request.kind == kind], self._sample)

    def _ask(self, request: Request, clip: Clip | None = None) -> Row:
        with Caller(self._assistant) as caller:
            caller.prepare(request.given)
            return _row(request, caller.upload(clip) if clip else caller.type(request.text))

    def _time(self, request: Request, clip: Clip) -> Row:
        with Caller(self._assistant, speak=True) as caller:
            outcome, latency, gaps = caller.say(clip)
        return _row(request, outcome) | {"latency": latency, "gaps": gaps}

    def _converse(self, requests: Sequence[Request]) -> Iterator[Row]:
        turns = []
        with Caller(self._assistant) as caller:
            for request in requests:
                turns.append((request, caller.type(request.text)))
                yield _row(*turns[-1]) | {"stuck": is_stuck(turns)}


def _draw(items: list[T], count: int | None) -> list[T]:
    """The same ones in every run."""
    return items if count is None or count >= len(items) else random.Random(0).sample(items, count)


def _row(request: Request, outcome: Outcome) -> Row:
    errors, words = misheard_words(request, outcome)
    verdict = {"right": is_right(request, outcome), "word_errors": errors, "words": words}
    return asdict(request) | asdict(outcome) | verdict | {"used_skill": outcome.used_skill}


def summarise(results: Mapping[str, Sequence[Row]]) -> dict[str, str]:
    def rows(*trials: str) -> list[Row]:
        return [row for name in trials for row in results.get(name, ())]

    def right(trial: str) -> str:
        return _share([row["right"] for row in rows(trial)])

    def word_errors(trial: str) -> str:
        words = sum(row["words"] for row in rows(trial))
        return f"{sum(row['word_errors'] for row in rows(trial)) / words:.1%}" if words else ""

    def latency(kind: str) -> str:
        seconds = [row["latency"] or math.inf for row in rows("latency") if row["kind"] == kind]
        return f"{statistics.median(seconds):.2f} s" if seconds else ""

    turns = rows("conversations")
    figures = {
        "Skill requests done right, typed": right("skill"),
        "Skill requests done right, spoken": right("spoken"),
        "Word errors in those": word_errors("spoken"),
        "Other requests that set off a skill": _share(
            [row["used_skill"] for row in rows("other", "unserved", "knowledge")]
        ),
        "Requests that it cannot serve, answered honestly": right("unserved"),
        "Knowledge questions answered right": right("knowledge"),
        "Conversations stuck on one answer": _share(
            list({row["topic"]: row["stuck"] for row in turns}.values())
        ),
        "Their skill, unserved and knowledge turns right": _share(
            [row["right"] for row in turns if row["kind"] != "other"]
        ),
        "Their ordinary turns declined": _share(
            [declines(row["answer"]) for row in turns if row["kind"] == "other"]
        ),
        "commands-home: right action or honest answer": right("home"),
        "commands-home: word errors": word_errors("home"),
        "Voice-to-voice p50, a skill": latency("skill"),
        "Voice-to-voice p50, an open question": latency("knowledge"),
        "Those replies with a gap": _share([row["gaps"] > 0 for row in rows("latency")]),
    }
    return {label: figure for label, figure in figures.items() if figure}


def _share(verdicts: Sequence[bool]) -> str:
    return f"{sum(verdicts)} of {len(verdicts)} ({sum(verdicts) / len(verdicts):.0%})" if verdicts else ""
