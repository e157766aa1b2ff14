"""The owner of a call's state: it tells the turn machine what happened and carries out its decisions.

Every method runs on the call's thread. Other threads send commands, or post tasks to that thread.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Protocol

from s2s import events
from s2s.call import barge_in, keypad, turns, wake
from s2s.call.agent import Handoff, LoadedAgent
from s2s.call.batching import batching
from s2s.call.call_thread import CallThread, CallTimer
from s2s.call.config import CallConfig
from s2s.call.conversation import Conversation, Scope
from s2s.call.filler import Filler
from s2s.call.hang_up import HangUp
from s2s.call.history import Entry
from s2s.call.idle import Idle
from s2s.call.microphone import Microphone
from s2s.call.playout import Speaker
from s2s.call.replies import Replies
from s2s.call.reply import new_id
from s2s.call.side_replies import SideReplies
from s2s.call.stages import Stages
from s2s.call.tap import Heard, Tap
from s2s.call.tool_runner import Round, ToolRunner
from s2s.call.tools import Result
from s2s.call.transcriber import Transcriber
from s2s.errors import Refused
from s2s.messages import Message, Settings, Speech, Transcript
from s2s.text.asides import is_wordless


class Closable(Protocol):
    """The `Call`. The conductor only hands it to tools, and closes it."""

    def close(self) -> None: ...


class Conductor:
    def __init__(
        self,
        call: Closable,
        stages: Stages,
        config: CallConfig,
        history_chars: int | None,
        thread: CallThread,
        microphone: Microphone,
        speaker: Speaker,
        tap: Tap | None,
    ) -> None:
        self.config = config
        self.state = turns.State()
        self.conversation = Conversation(stages, lambda: self.config, history_chars, thread)
        self.tools = ToolRunner(
            call, stages.clock, self.conversation, thread, microphone.put_task, self._on_tool_result
        )
        self.replies = Replies(
            stages, lambda: self.config, self.conversation, self.tools, thread, speaker, self.step
        )
        self.side_replies = SideReplies(stages, thread)
        self._transcriber = Transcriber(
            stages, lambda: self.config, thread, self._on_transcript, self.step, self._show
        )
        self._hang_up = HangUp(stages.clock, thread, call.close)
        self._filler = Filler(stages.clock, thread, self.say)
        self._idle = Idle(
            stages.clock, thread, lambda: microphone.muted, self.say, partial(self.hang_up, firm=False)
        )
        self._agents_met = {config.agent.agent.name} if config.agent else set()
        self._clock = stages.clock
        self.thread = thread
        self._microphone = microphone
        self._tap = tap
        self._input_timer = CallTimer(stages.clock, thread)
        self._keypad_timer = CallTimer(stages.clock, thread)
        self._activity: events.Activity = "listening"
        self._awake = False
        self._turn_id = new_id("turn")

    @property
    def idle(self) -> bool:
        state = self.state
        busy = state.turn or state.cutoff or state.onset or self._hang_up.pending
        return self._activity == "listening" and not busy

    @property
    def asleep(self) -> bool:
        rules = self.config.rules
        return bool(rules.wake_phrases) and rules.detect and not self._awake

    def configure(self, config: CallConfig) -> None:
        if config.rules.detect != self.config.rules.detect:
            self.step("clear")
        self.config = config
        self.conversation.size_history()
        self.step("context_changed")
        self._restart_idle_timer()
        self.replies.prepare_llm()

    def check_listening(self) -> None:
        """For a command that takes a turn, before it changes anything."""
        if self._hang_up.firm:
            raise Refused("reply_active", "The call is ending.")

    def begin_reply(self, settings: Settings, scope: Scope, request_id: Hashable, words: str = "") -> None:
        """With `words`, the reply is those, and the LLM is not asked."""
        self.check_listening()
        self._on_caller_heard()
        if words:
            self.replies.discard()
            self.replies.hold_say(turns.Say(words))
        else:
            self.replies.hold_answer(settings, self._transcriber.language, scope=scope)
        self.replies.release(request_id)
        self.step("reply_begun")

    def say(self, text: str, droppable: bool = True) -> None:
        self._filler.used |= bool(self.tools.running)
        self.step(turns.Say(text, agent=self.config.agent, droppable=droppable))

    def press(self, key: str) -> None:
        if self._hang_up.firm:
            return
        self._on_caller_heard()
        self.step(turns.Key(key))
        if keypad.is_complete(self.state.keys):
            self.step("keys_ended")
        else:
            due = self._clock.now() + self.config.rules.keypad_wait
            self._keypad_timer.set(due, partial(self.step, "keys_ended"))

    def hand_off(self, agent: LoadedAgent) -> bool:
        """Returns whether the agent greets. A step must follow, to drop the old agent's held reply."""
        previous, name = self.config.agent, agent.agent.name
        self.config = replace(self.config, agent=agent)
        self.conversation.size_history()
        self.thread.emit(events.HandedOff(previous.agent.name if previous else None, name))
        greeting = None if name in self._agents_met else agent.agent.greeting
        self._agents_met.add(name)
        if greeting:
            self.say(greeting)
            self.conversation.prepare_llm(Message("assistant", greeting))
        return bool(greeting)

    def cancel_reply(self) -> None:
        self.replies.end("cancelled")
        self.step("reply_over")

    def hang_up(self, firm: bool) -> None:
        """Once all is said. If it is `firm`, the caller is not heard any more, and so cannot stop it."""
        self._hang_up.request(firm)
        self.step("clear" if firm else "context_changed")

    def close(self) -> None:
        self._hang_up.stop()
        self._filler.stop()
        self._idle.stop()
        self._input_timer.cancel()
        self._keypad_timer.cancel()
        if self.replies.active_id:
            self.replies.end("cancelled")
        self.replies.discard()
        self.side_replies.cancel_all()
        for speech in self._microphone.drop_waiting():  # the caller's last sound
            self._tap_frame(speech)
        self._transcriber.close()
        self.conversation.stop_preparing()

    # Input

    def take_input(self) -> bool:
        """Handle the next frame or command. Returns False if the thread may now sleep."""
        rules = self.config.rules
        caption_at = self._transcriber.captions.next_at if rules.captions else math.inf
        # Set this before looking at the queue, or a frame that arrives in between could be left waiting.
        self._microphone.batching = batching(self.state, rules, self._now, caption_at)
        # In half duplex the VAD still has to time the echo of an announcement.
        dormant = rules.wake_by_sound and self.asleep and self.idle and self.state.sounding_since is None
        self._microphone.dormant = dormant
        if not self._stalled and self._microphone.deliver_next(self._hear, self._hear_wake_word):
            return True
        if not self._awaits_silence:
            self._input_timer.cancel()
        elif not self._input_timer.pending:
            self._input_timer.set(self._microphone.next_filler_at, self._fill_missing_input)
        return False

    @property
    def _now(self) -> float:
        """The turn machine's time, in seconds of input audio."""
        return self._transcriber.recording.now

    @property
    def _stalled(self) -> bool:
        return turns.stalled(self.state, self._now, self.config.rules)

    @property
    def _awaits_silence(self) -> bool:
        state = self.state
        undecided = state.turn or state.cutoff or state.reply == "paused"
        return self.config.rules.detect and bool(undecided) and not self._stalled

    def _hear(self, speech: Speech, arrived_at: float, filler: bool = False) -> None:
        self._tap_frame(speech, filler)
        if self._hang_up.firm:
            return
        if not self._now:
            self._restart_idle_timer()
        self._transcriber.recording.append(speech)
        self.step(turns.Frame(speech.probability, speech.audio.seconds))
        self._transcriber.follow(self.state.turn, arrived_at)

    def _hear_wake_word(self) -> None:
        if not self._hang_up.firm:
            self.step("wake_word")

    # Recording

    def tap_event(self, event: events.Event) -> None:
        out_of_band = isinstance(event, events.ReplyStarted) and event.reply_id in self.side_replies
        if self._tap and not out_of_band:
            self._tap.happened(event, private=self.asleep or self._microphone.muted)

    def _tap_frame(self, speech: Speech, filler: bool = False) -> None:
        if not self._tap:
            return
        samples, turn = speech.audio.samples, self.state.turn
        if filler:
            self._tap.heard(Heard(samples, "filler"))
        elif self._microphone.muted:
            self._tap.heard(Heard(samples, "muted"))
        elif turn.ignored if turn else self.asleep or self.config.rules.push_to_talk:
            needed_from = turn.audio_start if turn else self._now - turns.MAX_LOOKBACK_SECONDS
            self._tap.heard(Heard(samples, "asleep", needed_from))
        else:
            self._tap.heard(Heard(samples, "open"))

    # Timers

    def _fill_missing_input(self) -> None:
        """The client may have stopped sending, as some do when muted. Its turn must still end."""
        while self._awaits_silence and (frame := self._microphone.filler()):
            self._hear(frame, self._clock.now(), filler=True)

    def _restart_idle_timer(self) -> None:
        if self._activity != "listening" or self._hang_up.pending:
            self._idle.stop()
            return
        start = self._now
        self._idle.start(self.config, lambda: self.thread.emit(events.IdleTimeout(start, self._now)))

    # The turn machine

    def step(self, event: turns.Event) -> None:
        self.state, decisions = turns.step(self.state, event, self._now, self.config.rules)
        for decision in decisions:
            self._carry_out(decision)
        self._report_activity()
        if self.config.rules.filler:
            waiting = self.tools.running and self.config.settings.speak and self._nobody_speaks
            self._filler.follow(self.config.rules, bool(waiting))
        if self._hang_up.pending:
            all_said = self._nobody_speaks and not (self.state.reply_due or self.tools.running)
            self._hang_up.follow(all_said, self.config.settings.speak)

    @property
    def _nobody_speaks(self) -> bool:
        state, rules, turn = self.state, self.config.rules, self.state.turn
        # Where the client commits its own turns, one is always open, whether or not anybody speaks.
        speaking = turn and not turn.ignored and (rules.detect or rules.push_to_talk or turn.closed_by)
        return not (speaking or state.keys or state.cutoff or state.replying or state.to_say)

    def _carry_out(self, decision: turns.Decision) -> None:
        replies, transcriber = self.replies, self._transcriber
        match decision:
            case turns.Announce(start):
                self.thread.emit(events.SpeechStarted(self._turn_id, start))
                replies.prepare_llm()
            case turns.Transcribe():
                transcriber.start(decision, asleep=bool(self.state.turn and self.state.turn.ignored))
            case "forget_transcription":
                transcriber.cancel(turn_over=self.state.turn is None)
            case turns.Show(text):
                self._show(text)
            case turns.Commit(text, start, end, capped):
                self._on_caller_heard()
                self.conversation.record(Entry(self._turn_id, Message("user", text)))
                language = transcriber.last_language = transcriber.language
                self._close_turn(events.TurnCommitted(self._turn_id, text, language, start, end, capped))
            case turns.CommitKeys(keys):
                self._keypad_timer.cancel()
                self.thread.emit(events.KeysPressed(keys := keypad.entered(keys)))
                self.conversation.add(new_id("message"), Message("user", keypad.as_message(keys)), None)
            case turns.Drop(reason, text, start, end):
                if reason in ("unreadable", "failed"):
                    self._on_caller_heard()
                elif reason == "backchannel":  # it shows that somebody is there
                    self._idle.unanswered = 0
                self._close_turn(events.TurnDropped(self._turn_id, reason, text, start, end))
            case turns.Hold(text):
                times = transcriber.turn_times or replies.unanswered
                replies.hold_answer(self.config.settings, transcriber.language, times, text)
            case turns.Say():
                replies.hold_say(decision)
            case "discard":
                replies.discard()
            case "release":
                replies.release()
            case "pause" if replies.current:
                replies.current.playout.pause()
            case "resume" if replies.current:
                replies.current.playout.play()
            case "interrupt":
                self._on_caller_heard()
                replies.end("interrupted")

    def _on_caller_heard(self) -> None:
        self._hang_up.call_off()
        self._idle.unanswered = 0
        self._filler.used = False

    def _on_tool_result(self, round: Round, result: Result) -> None:
        if result.hang_up and not self.state.reply_due:  # else the caller has spoken during the goodbye
            self._hang_up.request(firm=False)
        if isinstance(result, Handoff):
            round.greeted = self.hand_off(result.agent)
        self.step("reply_due" if round.needs_reply(self._hang_up.pending) else "context_changed")

    def _on_transcript(self, request: int, transcript: Transcript, failed: bool) -> None:
        turn, rules, reply = self.state.turn, self.config.rules, self.replies.current
        if turn is None or turn.request != request:
            return
        self._transcriber.language = transcript.language or self._transcriber.last_language
        text = "" if is_wordless(transcript.text) else transcript.text
        heard = turns.Transcribed(request, text, failed=failed, unreadable=transcript.unreadable)
        if addressed := wake.addressed_to_us(heard, turn, rules):
            heard = addressed
        elif reply and self.replies.active_id:
            reason = barge_in.why_ignore(transcript, reply, self.replies.seconds_spoken, rules.local_speaker)
            assent = bool(reason) and not self.state.assent and barge_in.note_yes(text, reply)
            heard = replace(heard, ignore_reason=reason, assent=assent)
        self.step(heard)

    def _show(self, text: str) -> None:
        self.thread.emit(events.PartialTranscript(self._turn_id, text))

    def _close_turn(self, event: events.Event) -> None:
        self._turn_id = new_id("turn")
        self.thread.emit(event)

    def _report_activity(self) -> None:
        state, turn, reply = self.state, self.state.turn, self.replies.current
        activity: events.Activity = "listening"
        if state.reply == "playing":
            activity = "speaking" if reply and reply.playout.position else "thinking"
        elif state.keys:
            activity = "hearing"
        elif turn and not turn.ignored:
            activity = "thinking" if turn.transcribed or turn.closed_by else "hearing"
        elif state.cutoff or self.tools.running:
            activity = "thinking"
        if self._awake != (awake := state.awake_until is not None):
            self._awake = awake
            self.thread.emit(events.WakeChanged(awake))
        if activity != self._activity:
            self._activity = activity
            self._restart_idle_timer()
            self.thread.emit(events.ActivityChanged(activity))
