"""The handlers that all calls share, and the chain that each kind of job runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from s2s.audio.tempo import Tempo
from s2s.audio.vad import FrameVAD
from s2s.call.answer import answer
from s2s.call.apology import APOLOGY, RecordedApology
from s2s.call.listener import ChainListener, Listener, Receiver, SharedVAD
from s2s.call.tools import ServerTool
from s2s.handler import Handler
from s2s.jobs.clock import SYSTEM_CLOCK, Clock
from s2s.jobs.job import Job, Link
from s2s.jobs.outputs import only, part_of_reply
from s2s.jobs.replay import Resume
from s2s.jobs.watch import Watch
from s2s.messages import Audio, Finished, Prompt, Settings, Speech, Text, Transcript
from s2s.text import AnswerClauses, Clauses, Speakable
from s2s.text.wake import addressed

LOCAL_DEADLINE = 30.0
QUICK_DEADLINE = 3.5  # for a server or a VAD; an apology then sounds within 5 s of the user's last word
_CEILING = 30.0  # seconds for which an LLM may reason before a word, or four deadlines if that is more
_USUAL_TURN = 15.0  # seconds; for a longer one, an STT's deadline grows in proportion
_APOLOGY_DEADLINE = 0.6  # for the TTS to begin it, since a lost network silences every remote stage


@dataclass(frozen=True)
class Stages:
    vad: Handler[Audio, Speech]
    turn: Handler[Any, Finished]
    stt: Handler[Audio, Transcript]
    llm: Handler[Prompt, Any]
    tts: Handler[Text, Any]
    wake_stt: Handler[Audio, Transcript] | None = None  # listens for the phrase, if `stt` is on the internet
    before_vad: Sequence[Handler[Audio, Audio]] = ()
    after_stt: Sequence[Handler[Transcript, Transcript]] = ()
    before_llm: Sequence[Handler[Prompt, Prompt]] = ()
    after_llm: Sequence[Handler[Text, Text]] = ()
    after_tts: Sequence[Handler[Audio, Audio]] = ()
    tools: Mapping[str, ServerTool] = field(default_factory=dict)
    pronounce: Mapping[str, str] = field(default_factory=dict)  # written words, and how to say them
    # Both by the `id` of a handler, which need not be hashable.
    deadlines: Mapping[int, float] = field(default_factory=dict)
    fallbacks: Mapping[int, Handler[Any, Any]] = field(default_factory=dict)
    clock: Clock = SYSTEM_CLOCK
    watch: Watch = field(default_factory=Watch)

    @property
    def ready(self) -> bool:
        return self._each_stage_has(lambda handler: handler.ready)

    @property
    def reachable(self) -> bool:
        return self._each_stage_has(lambda handler: handler.reachable)

    def _each_stage_has(self, fit: Callable[[Handler[Any, Any]], bool]) -> bool:
        stages = (self.vad, self.turn, self.stt, self.llm, self.tts)
        return all(fit(each) or fit(self.fallbacks.get(id(each), each)) for each in stages)

    def check(self, settings: Settings) -> None:
        for handler in (self.stt, self.llm, self.tts):
            handler.check(settings)

    def listen(self, job: Job, receiver: Receiver) -> Listener:
        return (
            self._shared_vad.listen(job, receiver)
            if self._shared_vad
            else ChainListener(job, self._listening(), receiver)
        )

    @cached_property
    def _shared_vad(self) -> SharedVAD | None:
        vad = self.vad
        if not isinstance(vad, FrameVAD) or getattr(vad.process, "__func__", None) is not FrameVAD.process:
            return None
        return None if self.before_vad or id(vad) in self.fallbacks else SharedVAD(vad)

    def _listening(self) -> list[Link]:
        """A call cannot go on without these, so each has further tries."""
        links = self._links("before_vad", self.before_vad, Audio, only(Audio), "anywhere")
        links += self._links("vad", [self.vad], Audio, only(Speech), "anywhere")
        return [replace(link, spares=(*link.spares, link, link)) for link in links]

    def transcribing(self, seconds: float, awaited_phrases: Sequence[str] = ()) -> list[Link]:
        """`awaited_phrases` are the wake phrases of a call that is asleep."""

        def stretched(link: Link) -> Link:
            deadline = link.deadline * max(1, seconds / _USUAL_TURN)
            return replace(link, deadline=deadline, spares=list(map(stretched, link.spares)))

        (stt,) = self._links("stt", [self.stt], Audio, only(Transcript))
        links = [stretched(stt), *self._links("after_stt", self.after_stt, Transcript, only(Transcript))]
        if self.wake_stt and awaited_phrases:
            (gate,) = self._links("stt", [self.wake_stt], Audio, only(Audio))
            links.insert(0, replace(gate, process=partial(_only_addressed, awaited_phrases)))
        return links

    def judging(self) -> list[Link]:
        return self._links("turn", [self.turn], object, only(Finished))

    def thinking(self) -> list[Link]:
        def checked(link: Link) -> Link:
            ceiling = max(_CEILING, 4 * link.deadline)
            return replace(link, process=answer, ceiling=ceiling, spares=list(map(checked, link.spares)))

        (llm,) = self._links("llm", [self.llm], Prompt, part_of_reply)
        return [*self._links("before_llm", self.before_llm, Prompt, only(Prompt)), checked(llm)]

    def writing(self, on_retraction: Callable[[], object]) -> list[Link]:
        links = self._links("after_llm", self.after_llm, Text, part_of_reply)
        return [Link("clauses", AnswerClauses(on_retraction), _is_text), *links]

    def quoting(self) -> list[Link]:
        """In place of `writing`, for words that are to be said as they are."""
        return [Link("clauses", Clauses(), _is_text)]

    def speaking(self, speed: float = 1.0, *, from_llm: bool = False) -> list[Link]:
        (tts,) = self._links("tts", [self.tts], Text, part_of_reply, "clause")
        speakable = Speakable(self.pronounce, voice_languages=self.tts.languages, from_llm=from_llm)
        return [
            Link("speakable", speakable, _is_text),
            replace(tts, takes=lambda item: _is_text(item) and bool(item.text)),
            *self._links("after_tts", self.after_tts, Audio, part_of_reply),
            *self._links("tempo", [Tempo()] if speed != 1 else [], Audio, part_of_reply),
        ]

    def apologising(self, text: str, failed_stage: str) -> list[Link]:
        """In the call's own voice if that works, and else from a recording."""
        _, tts, *after = self.speaking()
        recorded = Link("apology", RecordedApology())
        if failed_stage in ("tts", "after_tts"):
            return [recorded, *after] if failed_stage == "tts" else [recorded]
        # The recording is only as good as the TTS when their words are the same.
        deadline = min(tts.deadline, _APOLOGY_DEADLINE) if text.strip() == APOLOGY else tts.deadline
        own_voice = replace(tts, stage="apology", deadline=deadline, spares=[recorded])
        return [own_voice if tts.handler.ready else recorded, *after]

    def _links(
        self,
        stage: str,
        handlers: Sequence[Handler[Any, Any]],
        kind: type,
        check: Callable[[Any], None],
        resume: Resume = "start",
    ) -> list[Link]:
        def link(handler: Handler[Any, Any]) -> Link:
            usual = QUICK_DEADLINE if handler.remote or stage == "vad" else LOCAL_DEADLINE
            deadline = self.deadlines.get(id(handler), usual)
            return Link(
                stage, handler, lambda item: isinstance(item, kind), check, self.watch, deadline, (), resume
            )

        def with_fallback(first: Link) -> Link:
            if (fallback := self.fallbacks.get(id(first.handler))) is None:
                return first
            second = replace(link(fallback), stand_in=True)
            if self.watch.doubts(first) and not self.watch.doubts(second):
                first, second = second, first
            return replace(first, spares=[second])

        return [with_fallback(link(handler)) for handler in handlers]


def _only_addressed(
    phrases: Sequence[str], stt: Handler[Audio, Transcript], items: Iterator[Audio], job: Job
) -> Iterator[Audio]:
    """Pass on only the speech that has a wake phrase in it."""
    for audio in items:
        text = " ".join(part.text for part in stt.process(iter([audio]), job))
        if addressed(text, phrases) is not None:
            yield audio


def _is_text(item: Any) -> bool:
    return isinstance(item, Text)
