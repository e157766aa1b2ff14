"""The one place that decides which of a call's events are published, and with which fields."""

from dataclasses import asdict
from typing import Any

from s2s import events


def message_for(event: events.Event, with_words: bool) -> tuple[str, dict[str, Any]] | None:
    """The topic and the fields to publish for an event, if any."""
    match event:
        case events.TurnCommitted(text=text, language=language) if with_words:
            return "transcript", {"text": text, "language": language}
        case events.ReplyEnded(text=text, outcome=outcome) if with_words and (text or outcome == "failed"):
            return "reply", {"text": text, "outcome": outcome}
        case events.ReplySounding(delays=delays):
            return "timings", asdict(delays)
        # Other faults are left out: they reject a caller's own command, and may quote it.
        case events.Fault("stage_failed", message, stage) | events.Recovered(message, stage):
            recovered = isinstance(event, events.Recovered)
            return "error", {"stage": stage, "message": message, "recovered": recovered}
    return None
