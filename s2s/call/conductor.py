"""The owner of a call's state: it tells the turn machine what happened and carries out its commands.

Every method runs on the call's one thread. Other threads reach it through `post`.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from s2s import events
from s2s.call import turns
from s2s.call.captions import Captions
from s2s.call.conversation import WHOLE_CONVERSATION, Conversation, Scope
from s2s.call.history import Entry
from s2s.call.playout import Notice, Speaker
from s2s.call.reply import Cue, Reply, new_id
from s2s.call.rules import Rules
from s2s.call.side_replies import SideReplies, client_calls
from s2s.call.stages import Stages
from s2s.call.utterance import Recording, Utterance
from s2s.errors import Refused, StageError
from s2s.messages import Finished, Message, Settings, Speech, Text, Transcript
from s2s.text.asides import asks, is_assent, is_backchannel, is_echo, is_order, is_wordless
from s2s.text.wake import addressed

_ECHO_SETTLING = 3.0  # seconds of our own speech that an echo canceller may need to adapt
_LAST_WORDS = 0.7  # seconds: a "yes" over this much of a question's end is its answer
_JUST_SAID = 1.0  # seconds: a "yes" may be meant for a question that ended so long ago
_MOST_WAITING = 16  # things to say


class Conductor:
    def __init__(
        self,
        stages: Stages,
        conversation: Conversation,
        rules: Rules,
        speaker: Speaker,
        emit: Callable[[events.Event], None],
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self._stages = stages
        self._conversation = conversation
        self._rules = rules
        self._speaker = speaker
        self._emit = emit
        self._post = post
        self._state = turns.State()
        self._recording = Recording()
        self._captions = Captions(stages, self._show, post)
        self._activity: events.Activity = "listening"
        self._awake = False
        self._turn_id = new_id("turn")
        self._last_voice = 0.0  # on `time.monotonic`
        self._language: str | None = None  # of the latest transcript
        self._last_language: str | None = None  # of the latest turn
        self._spoken = 0.0  # seconds, in the replies that have ended
        self._assented = (0, 0)  # the span of the reply's text that a kept "yes" was said over
        self._utterance: Utterance | None = None
        self._reply: Reply | None = None
        self._scope = WHOLE_CONVERSATION  # of that reply
        self._side_replies = SideReplies(stages, emit, post, self.recovered)

    @property
    def stalled(self) -> bool:
        return turns.stalled(self._state, self._recording.now, self._rules)

    @property
    def awaits_silence(self) -> bool:
        return self._rules.detect and bool(self._state.turn or self._state.cut) and not self.stalled

    @property
    def least_probability_of_note(self) -> float:
        """A frame of the VAD that is below this can start or end nothing."""
        state = self._state
        timing = state.turn or state.onset or state.cut or state.awake_until is not None
        return self._rules.threshold if self._rules.detect and not timing else 0.0

    @property
    def idle(self) -> bool:
        state = self._state
        return self._activity == "listening" and not (state.turn or state.cut or state.onset)

    @property
    def asleep(self) -> bool:
        return bool(self._rules.wake_phrases) and self._rules.detect and not self._awake

    # What the transport asks for

    def hear(self, speech: Speech) -> None:
        recording = self._recording
        recording.append(speech)
        self._step(turns.Frame(speech.probability, speech.audio.seconds))
        turn = self._state.turn
        if turn and turn.last_voice == recording.now:
            self._last_voice = time.monotonic()
            if self._rules.captions and turn.announced and turn.request is None:
                self._captions.follow(recording, turn.start, self._rules.threshold, self._stt_settings)
        needed = turn.start - turn.reach if turn else recording.now
        recording.forget_before(min(needed, recording.now - turns.LOOK_BACK))

    def edit(self, change: Callable[[], None]) -> None:
        """Change the conversation. A held reply was made for the old one."""
        change()
        self._step("context_changed")

    def respond(self, request_id: str | None, settings: Settings | None, scope: Scope) -> None:
        settings = settings or self._conversation.settings
        if not (scope.kept or settings.speak):
            self._side_replies.start(request_id, settings, self._conversation.prompt(settings, scope=scope))
        elif self._replying:
            raise Refused("reply_active", "A reply is in progress.")
        else:
            self._begin_reply(request_id, settings, scope)

    def ask(self, text: str) -> None:
        if self._replying:
            self._end_reply("cancelled")
        self._conversation.add(new_id("message"), Message("user", text), None)
        self._begin_reply(None, self._conversation.settings)

    def greet(self, text: str) -> None:
        if self.idle:
            self.say(text)

    def say(self, text: str) -> None:
        if len(self._state.waiting) >= _MOST_WAITING:
            raise Refused("reply_active", f"{_MOST_WAITING} things are waiting to be said already.")
        self._step(turns.Say(text))

    def interrupt(self) -> None:
        self._step("hush")
        if self._replying:
            self.cancel()

    def cancel(self, reply_id: str | None = None) -> None:
        if reply_id and reply_id in self._side_replies:
            self._side_replies.cancel(reply_id)
            return
        if not (self._replying and self._reply and reply_id in (None, self._reply.id)):
            raise Refused("no_reply", "No reply is in progress.")
        self._end_reply("cancelled")
        self._step("reply_over")

    def push(self) -> None:
        self._step("push")

    def commit(self) -> None:
        if not self._state.turn:
            raise Refused("no_audio", "There is no speech to commit.")
        self._step("commit")

    def clear(self) -> None:
        self._step("clear")

    def truncate(self, reply_id: str, seconds: float) -> None:
        if self._replying and self._reply and self._reply.id == reply_id:
            self.cancel()
        self.edit(partial(self._conversation.truncate, reply_id, seconds))

    def configure(self, settings: Settings, rules: Rules) -> None:
        if rules.detect != self._rules.detect:
            self._step("clear")
        self._conversation.settings, self._rules = settings, rules
        self._step("context_changed")
        self._prepare_llm()

    def hang_up(self) -> None:
        if self._replying:
            self._end_reply("cancelled")
        self._discard_reply()
        self._side_replies.cancel_all()
        self._forget_utterance()
        self._conversation.stop_preparing()
        self._recording = Recording()  # frees its audio now, not at the next full garbage collection

    def recovered(self, error: StageError) -> None:
        """Unlike the rest, this is called on a job's thread."""
        self._post(partial(self._emit, events.Recovered(str(error), error.stage)))

    # The turn machine

    @property
    def _replying(self) -> bool:
        return self._state.reply in ("playing", "paused")

    def _step(self, event: turns.Event) -> None:
        self._state, commands = turns.step(self._state, event, self._recording.now, self._rules)
        for command in commands:
            self._carry_out(command)
        self._report_activity()

    def _carry_out(self, command: turns.Command) -> None:
        match command:
            case turns.Announce(start):
                self._emit(events.SpeechStarted(self._turn_id, start))
                self._prepare_llm()
            case turns.Transcribe():
                self._transcribe(command)
            case "forget_transcription":
                self._forget_utterance()
            case turns.Show(text):
                self._show(text)
            case turns.Commit(text, start, end, capped):
                self._conversation.record(Entry(self._turn_id, Message("user", text)))
                self._last_language = self._language
                self._close_turn(
                    events.TurnCommitted(self._turn_id, text, self._language, start, end, capped)
                )
            case turns.Drop(reason, text, start, end):
                self._close_turn(events.TurnDropped(self._turn_id, reason, text, start, end))
            case turns.Hold(text):
                cue = Cue(self._last_voice, self._utterance.asked) if self._utterance else None
                self._start_answer(self._conversation.settings, cue, pending=text)
            case turns.Say(apology=True):
                self._new_reply(self._conversation.settings).apologise("stt")
            case turns.Say(text):
                self._new_reply(self._conversation.settings).start(Text(text), self.recovered)
            case "discard":
                self._discard_reply()
            case "release":
                self._release_reply(None)
            case "pause" if self._reply:
                self._reply.playout.pause()
            case "resume" if self._reply:
                self._reply.playout.play()
            case "interrupt":
                self._end_reply("interrupted")

    def _report_activity(self) -> None:
        turn, reply = self._state.turn, self._reply
        activity: events.Activity = "listening"
        if self._state.reply == "playing" and reply:
            activity = "speaking" if reply.playout.position else "thinking"
        elif turn and not turn.ignored:
            activity = "thinking" if turn.answered or turn.closed_by else "hearing"
        elif self._state.cut or self._conversation.running_tools:
            activity = "thinking"
        if self._awake != (awake := self._state.awake_until is not None):
            self._awake = awake
            self._emit(events.WakeChanged(awake))
        if activity != self._activity:
            self._activity = activity
            self._emit(events.ActivityChanged(activity))

    def _report_fault(self, error: StageError) -> None:
        self._emit(events.Fault("stage_failed", str(error), error.stage))

    # The user's turn

    @property
    def _stt_settings(self) -> Settings:
        return replace(self._conversation.settings, last_language=self._last_language)

    def _show(self, text: str) -> None:
        self._emit(events.PartialTranscript(self._turn_id, text))

    def _transcribe(self, command: turns.Transcribe) -> None:
        def on_transcript(transcript: Transcript, error: StageError | None) -> None:
            self._post(partial(self._on_transcript, command.request, transcript, error))

        def on_verdict(verdict: Finished, error: StageError | None) -> None:
            self._post(partial(self._on_verdict, command.request, verdict, error))

        judged = self._rules.detect and self._rules.min_wait < self._rules.max_wait
        audio = self._recording.cut(command.start, command.end, self._rules.threshold)
        overheard = self._state.turn and self._state.turn.ignored
        self._captions.stop()
        self._utterance = Utterance(
            self._stages,
            audio,
            self._stt_settings,
            on_transcript,
            on_verdict if judged else None,
            self.recovered,
            awaited_phrases=self._rules.wake_phrases if overheard else (),
        )

    def _on_transcript(self, request: int, transcript: Transcript, error: StageError | None) -> None:
        if error:
            self._report_fault(error)
        turn = self._state.turn
        if turn is None or turn.request != request:
            return
        self._language = transcript.language or self._last_language
        text = "" if is_wordless(transcript.text) else transcript.text
        heard = turns.Transcribed(request, text, failed=bool(error), unreadable=transcript.unreadable)
        if (asked := addressed(text, self._rules.wake_phrases, awake=not turn.began_asleep)) is not None:
            heard = replace(heard, text=asked, addressed=True)
        elif self._replying and self._reply:
            aside = self._aside(transcript, self._reply)
            heard = replace(heard, aside=aside, assent=bool(aside) and self._note_assent(text, self._reply))
        self._step(heard)

    def _aside(self, transcript: Transcript, reply: Reply) -> events.DropReason | None:
        """Why these words are no reason to stop the reply, if they are not."""
        text, script, playout = transcript.text, reply.script, reply.playout
        if is_backchannel(text):
            answers = playout.remaining < _LAST_WORDS and script.text.rstrip().endswith(("?", "？"))
            return None if answers else "backchannel"
        if transcript.doubtful and not is_order(text):
            return "no_words"
        settling = self._spoken + playout.position < _ECHO_SETTLING
        said = script.begun(playout.position)
        return "echo" if settling and is_echo(text, said, short_too=self._rules.local_speaker) else None

    def _note_assent(self, text: str, reply: Reply) -> bool:
        """Whether this is the reply's first "yes" to what is, or may turn out to be, a question."""
        if self._state.assent or not is_assent(text):
            return False
        script, position = reply.script, reply.playout.position
        self._assented = len(script.heard(position - _JUST_SAID)), len(script.heard(position))
        return asks(script.text, *self._assented) is not False

    def _on_verdict(self, request: int, verdict: Finished, error: StageError | None) -> None:
        if error:
            self._report_fault(error)
        self._step(turns.Judged(request, verdict.probability))

    def _forget_utterance(self) -> None:
        self._captions.stop()
        if self._utterance:
            self._utterance.cancel()
            self._utterance = None

    def _close_turn(self, event: events.Event) -> None:
        self._turn_id = new_id("turn")
        self._emit(event)

    # The reply

    def _begin_reply(
        self, request_id: str | None, settings: Settings, scope: Scope = WHOLE_CONVERSATION
    ) -> None:
        self._start_answer(settings, scope=scope)
        self._release_reply(request_id)
        self._step("reply_begun")

    def _start_answer(
        self,
        settings: Settings,
        cue: Cue | None = None,
        pending: str | None = None,
        scope: Scope = WHOLE_CONVERSATION,
    ) -> None:
        settings = replace(settings, language=settings.language or self._language)
        settings = self._conversation.in_spoken_language(settings)
        prompt = self._conversation.prompt(settings, pending, scope)  # first, since it may be refused
        self._discard_reply()
        self._new_reply(settings, cue, scope).start(prompt, self.recovered)

    def _new_reply(
        self, settings: Settings, cue: Cue | None = None, scope: Scope = WHOLE_CONVERSATION
    ) -> Reply:
        def notify(reply: Reply, notice: Notice) -> None:
            self._post(partial(self._on_notice, reply, notice))

        self._conversation.stop_preparing()
        self._scope = scope
        self._reply = Reply(self._stages, settings, self._speaker, cue, self._rules.apology, notify)
        return self._reply

    def _prepare_llm(self) -> None:
        if not self._reply:
            self._conversation.prepare_llm()

    def _release_reply(self, request_id: str | None) -> None:
        assert self._reply
        self._emit(events.ReplyStarted(self._reply.id, request_id))
        self._speaker.connect(self._reply.id, self._reply.playout)
        self._report_failure(self._reply)
        self._reply.playout.play()

    def _report_failure(self, reply: Reply) -> None:
        if error := reply.unreported:
            reply.unreported = None
            self._report_fault(error)

    def _on_notice(self, reply: Reply, notice: Notice) -> None:
        if reply is not self._reply:
            return
        if notice == "ready":
            self._step("reply_ready")
        elif notice == "failed" and self._replying:  # a held reply keeps its failure to itself
            self._report_failure(reply)
        elif notice == "sounding" and (delays := reply.delays):
            self._emit(events.ReplySounding(reply.id, delays))
        elif notice != "made" and (text := reply.playout.unshown_text()):
            self._emit(events.ReplyText(reply.id, text))
        if notice == "sounding":
            self._step("reply_sounding")
        elif notice == "drained":
            self._end_reply(reply.outcome)
            asked = self._state.assent and not reply.failed and asks(reply.script.text, *self._assented)
            self._step("question_asked" if asked else "reply_over")
            self._prepare_llm()
        elif reply.made and self._replying and self._scope.kept:
            self._conversation.make_room(reply.script.text)

    def _discard_reply(self) -> None:
        if self._reply:
            self._reply.stop()
            self._reply = None

    def _end_reply(self, outcome: events.Outcome) -> None:
        reply, self._reply = self._reply, None
        assert reply
        seconds, text = reply.stop()
        self._spoken += seconds
        completed = outcome in ("completed", "incomplete")
        if reply.too_long and self._scope == WHOLE_CONVERSATION:
            self._conversation.forget_question()
        if self._scope.kept:
            self._conversation.record(
                Entry(reply.id, Message("assistant", text), reply.script, seconds, completed)
            )
            # Tools run only once the words before them have been heard out, so that "no, wait" is in time.
            calls = reply.tool_calls if completed else []
            for_client = self._conversation.call_tools(calls, reply.settings, self._on_tool_results)
        else:
            for_client = client_calls(reply) if completed else {}
        figures = (seconds, reply.delays, reply.playout.underruns, reply.usage)
        self._emit(events.ReplyEnded(reply.id, outcome, text, *figures, for_client))

    def _on_tool_results(self, answer: bool) -> None:
        self._step("reply_owed" if answer else "context_changed")
