"""A call's events, as a transcript on the terminal."""

import json
import logging
from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from s2s import events

log = logging.getLogger(__name__)

_CONTROL_CHARACTERS = dict.fromkeys([*range(32), *range(127, 160)], " ")  # they could control the terminal


class Transcript(ABC):
    def __init__(self) -> None:
        self.turns = 0
        self.failed = False
        self._warned_of_gaps = False

    def show(self, event: events.Event) -> None:
        match event:
            case events.Fault("stage_failed"):  # the cause is already in the log
                self.failed = True
            case events.TurnCommitted():
                self.turns += 1
            case events.ReplyEnded() if event.underruns > 1 and not self._warned_of_gaps:
                self._warned_of_gaps = True
                log.warning(
                    "The reply had %d gaps: the LLM and TTS are slower than speech here.", event.underruns
                )
        self._print(event)

    @abstractmethod
    def _print(self, event: events.Event) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None


class JsonTranscript(Transcript):
    def _print(self, event: events.Event) -> None:
        line: dict[str, Any]
        match event:
            case events.TurnCommitted():
                line = {
                    "role": "user",
                    "text": event.text,
                    "language": event.language,
                    "capped": event.capped,
                }
                line |= {"start": round(event.start, 2), "end": round(event.end, 2)}
            case events.TurnDropped(reason="backchannel"):
                line = {"role": "user", "text": event.text, "backchannel": True}
                line |= {"start": round(event.start, 2), "end": round(event.end, 2)}
            case events.ReplyEnded() if event.text or event.outcome in ("completed", "failed"):
                line = {"role": "assistant", "text": event.text, "outcome": event.outcome}
                line |= {"seconds": round(event.seconds, 2), "underruns": event.underruns}
                line["timings"] = asdict(event.delays) if event.delays else None
            case _:
                return
        print(json.dumps(line), flush=True)


class LiveTranscript(Transcript):
    """Finished turns scroll up; the last line shows the turn in progress."""

    def __init__(self, asleep: bool = False) -> None:
        super().__init__()
        self._asleep = asleep
        self._console = Console(highlight=False)
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._speaker, self._words, self._activity = "", "", "listening"

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def _print(self, event: events.Event) -> None:
        match event:
            case events.ActivityChanged(activity):
                self._activity = activity
            case events.WakeChanged(awake):
                self._asleep = not awake
            case events.TurnDropped() if self._speaker == "you":
                self._speaker = self._words = ""
            case events.PartialTranscript(text=text):
                self._speaker, self._words = "you", text
            case events.ReplyText(text=text):
                self._speaker, self._words = "s2s", (self._words if self._speaker == "s2s" else "") + text
            case events.TurnCommitted():
                self._finish("you", event.text, "cut at the length limit" if event.capped else "")
            case events.ReplyEnded():
                notes: list[str] = [] if event.outcome == "completed" else [event.outcome]
                if d := event.delays:
                    notes.append(f"{d.total_ms} ms: STT {d.stt_ms}, LLM {d.llm_ms}, TTS {d.tts_ms}")
                self._finish("s2s", event.text, "; ".join(notes))
        state = "asleep" if self._asleep and self._activity == "listening" else self._activity
        self._live.update(_line(self._speaker, self._words, f"{state}…"), refresh=True)

    def _finish(self, speaker: str, words: str, note: str) -> None:
        self._speaker = self._words = ""
        if words:
            self._console.print(_line(speaker, words, note and f"({note})"), soft_wrap=True)


def _line(speaker: str, words: str, note: str) -> Text:
    label = (f"{speaker}: ", "bold cyan" if speaker == "you" else "bold green") if speaker else ""
    return Text.assemble(
        label, words.translate(_CONTROL_CHARACTERS), " " if words and note else "", (note, "dim")
    )
