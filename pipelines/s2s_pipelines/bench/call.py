"""The trials of the call benchmark. Each plays recordings to a server, and returns one result per clip."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from s2s import Audio
from s2s_pipelines.bench.call_client import RATE, Caller, Target, dial
from s2s_pipelines.bench.call_clips import Clip, read_set, word_errors, words

Result = dict[str, Any]
_LONG_QUESTION = "Tell me about the sea, in four long sentences."
_TRANSCRIPT = "input_audio_transcription.completed"
_GAP_SECONDS = 0.4  # longer than any silence between a reply's words
_TURN_END_SECONDS = 4.0  # this long after a clip, any turn that it started has ended


@dataclass
class Trials:
    target: Target
    folder: Path
    turns: int = 24
    limit: int | None = None  # the most clips to use from each set
    concurrency: int = 3  # simultaneous calls, in the trials that do not measure time
    transcribe: Callable[[Audio], str] | None = None
    timeline: list[Caller] = field(default_factory=list)  # calls worth plotting

    async def delay(self) -> list[Result]:
        """Latency over one long call of complete sentences. Turn 20 repeats the sentence of turn 2."""
        clips = self._clips("turn-end-prompts", "complete")
        rows = []
        async with dial(self.target) as caller:
            for number in range(1, self.turns + 1):
                clip = clips[(1 if number == 20 else number - 1) % len(clips)]
                start = caller.speak(clip.samples)
                row = await _measure_latency(caller, clip, start)
                await caller.until(partial(caller.seen, "response.done", start), 60)
                await caller.until(
                    lambda: not len(caller.sounds(caller.now - _GAP_SECONDS, caller.now + 60)), 60
                )
                stages = [event["delays"] for event in caller.seen("s2s.delays", start)]
                rows.append({"turn": number, **row, "stages": stages[-1] if stages else None})
        self.timeline.append(caller)
        return rows

    async def barge_in(self) -> list[Result]:
        """Barge-in latency: how soon a reply stops when a sentence or a word is spoken over it."""

        async def trial(caller: Caller, clip: Clip) -> Result:
            start = await _speak_over_reply(caller, clip)
            onset = start + clip.voiced[0]
            await caller.wait_till(onset + 2.0)
            sounds = np.concatenate([[onset - 0.01], caller.sounds(onset), [caller.now]])
            gaps = np.flatnonzero(np.diff(sounds) > _GAP_SECONDS)
            # A reply that was between sentences anyway would make the latency look too low.
            valid = len(caller.sounds(onset, onset + 0.06)) > 0
            if valid and len(self.timeline) < 2:
                self.timeline.append(caller)
            return {
                "valid": valid,
                "ms": round((sounds[gaps[0]] + 0.01 - onset) * 1000) if len(gaps) else None,
            }

        clips = self._clips("turn-end-prompts", "complete") + self._clips("short-words")[::3]
        return [row for row in await self._each(clips, trial) if row.pop("valid")]

    async def mid_pauses(self) -> list[Result]:
        async def trial(caller: Caller, clip: Clip) -> Result:
            start = await _say_and_wait(caller, clip)
            end = float(clip.labels["speech_end"])
            pauses = [[float(edge) for edge in pause.split("-")] for pause in clip.labels["pauses"].split()]
            # A moment just inside each end of each stretch of speech must lie in a transcribed turn.
            moments = [moment for begin, finish in pauses for moment in (begin - 0.15, finish + 0.15)] + [
                end - 0.15
            ]
            kept = {event["item_id"] for event in caller.seen(_TRANSCRIPT) if event["transcript"]}
            starts = {event["item_id"]: event["audio_start_ms"] for event in caller.seen("speech_started")}
            turns = [
                (starts[e["item_id"]], e["audio_end_ms"])
                for e in caller.seen("speech_stopped")
                if e["item_id"] in kept
            ]
            whole = all(any(a <= (start + moment) * 1000 <= b for a, b in turns) for moment in moments)
            return {
                "talked_over": len(caller.sounds(start, start + end)) > 0,
                "whole": whole,
                "turns": len(turns),
            }

        return await self._each(self._clips("turn-mid-pauses"), trial)

    async def end_prompts(self) -> list[Result]:
        async def trial(caller: Caller, clip: Clip) -> Result:
            return {
                "label": clip.labels["label"],
                **await _measure_latency(caller, clip, caller.speak(clip.samples)),
            }

        return await self._each(self._clips("turn-end-prompts"), trial)

    async def over_reply(self) -> list[Result]:
        """Noises and acknowledgements over a reply, which should still play whole, and once."""

        async def trial(caller: Caller, clip: Clip) -> Result:
            start = await _speak_over_reply(caller, clip)
            await caller.until(lambda: caller.seen("response.done"), 90)
            await caller.wait_till(start + clip.seconds + _TURN_END_SECONDS)
            endings = [event["response"]["status"] for event in caller.seen("response.done")]
            once = endings == ["completed"] and len(caller.seen("response.created")) == 1
            return {"whole": once and len(caller.sounds(start + 0.5)) > 0, "heard": _transcript(caller)}

        return await self._each(
            self._clips("noise") + self._clips("turn-acknowledgements"), trial, self.concurrency
        )

    async def noise(self) -> list[Result]:
        return await self._each(self._clips("noise"), _is_answered, self.concurrency)

    async def short_words(self) -> list[Result]:
        return await self._each(self._clips("short-words"), _is_answered, self.concurrency)

    async def history(self) -> list[Result]:
        """Compares what the server keeps of an interrupted reply with a transcript of what was played."""
        moments = itertools.cycle(np.linspace(1.2, 5.6, 12))

        async def trial(caller: Caller, clip: Clip) -> Result:
            start = await _speak_over_reply(caller, clip, after=next(moments))
            await caller.until(lambda: caller.seen("response.done"))
            await asyncio.sleep(0.2)
            done = caller.seen("response.done")[0]
            cuts = [event["text"] for event in caller.seen("s2s.heard")]
            kept = cuts[0] if cuts else done["response"]["output"][0]["content"][0]["transcript"]
            played = caller.heard[round(caller.sounds(0)[0] * RATE) : round(done["at"] * RATE)]
            return {"valid": done["at"] > start, "kept": kept, "played": Audio(played.copy(), RATE)}

        assert self.transcribe
        rows = await self._each(self._clips("turn-end-prompts", "complete"), trial)
        for row in rows:
            row["played"] = self.transcribe(row["played"])
            row["words_off"] = len(words(row["kept"])) - len(words(row["played"]))
        return [row for row in rows if row.pop("valid")]

    async def words(self) -> list[Result]:
        async def trial(caller: Caller, clip: Clip) -> Result:
            await _say_and_wait(caller, clip)
            reference, heard = words(clip.labels["transcript"]), _transcript(caller)
            return {"words": len(reference), "errors": word_errors(reference, words(heard)), "heard": heard}

        return await self._each(self._clips("stt-read-english"), trial, self.concurrency)

    def _clips(self, name: str, label: str | None = None) -> list[Clip]:
        return read_set(self.folder, name, label)[: self.limit]

    async def _each(
        self, clips: Sequence[Clip], trial: Callable[[Caller, Clip], Awaitable[Result]], concurrency: int = 1
    ) -> list[Result]:
        semaphore = asyncio.Semaphore(concurrency)

        async def call(clip: Clip) -> Result:
            async with semaphore, dial(self.target) as caller:
                return {"clip": clip.labels["file"], **await trial(caller, clip)}

        return await asyncio.gather(*map(call, clips))


async def _measure_latency(caller: Caller, clip: Clip, start: float) -> Result:
    """Voice-to-voice latency: from the clip's last voiced sample to the reply's first audible one."""
    answered = await caller.until(lambda: len(caller.sounds(start)), clip.seconds + 20)
    await caller.wait_till(start + clip.seconds)
    ms = round((caller.sounds(start)[0] - start - clip.voiced[1]) * 1000) if answered else None
    return {"clip": clip.labels["file"], "ms": ms}


async def _speak_over_reply(caller: Caller, clip: Clip, after: float = 0.7) -> float:
    await caller.type(_LONG_QUESTION)
    await caller.until(lambda: len(caller.sounds(0)) and caller.now > caller.sounds(0)[0] + after)
    return caller.speak(clip.samples)


async def _say_and_wait(caller: Caller, clip: Clip) -> float:
    start = caller.speak(clip.samples)
    await caller.wait_till(start + clip.seconds + _TURN_END_SECONDS)
    await caller.until(lambda: len(caller.seen("speech_stopped")) >= len(caller.seen("speech_started")))
    return start


async def _is_answered(caller: Caller, clip: Clip) -> Result:
    await _say_and_wait(caller, clip)
    await caller.until(lambda: not caller.seen("response.created") or len(caller.sounds(0)))
    return {"answered": len(caller.sounds(0)) > 0, "heard": _transcript(caller)}


def _transcript(caller: Caller) -> str:
    return " ".join(event["transcript"] for event in caller.seen(_TRANSCRIPT))
