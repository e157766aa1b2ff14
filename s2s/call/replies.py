"""The assistant's side of a call: one reply at a time, which is held, then released, and then ends."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial

from s2s import events
from s2s.call import barge_in, turns
from s2s.call.call_thread import CallThread
from s2s.call.config import CallConfig
from s2s.call.conversation import WHOLE_CONVERSATION, Conversation, Scope
from s2s.call.history import Entry
from s2s.call.playout import Notice, Speaker
from s2s.call.reply import Reply, TurnTimes
from s2s.call.side_replies import client_calls
from s2s.call.stages import Stages
from s2s.call.tool_runner import ToolRunner
from s2s.messages import Message, Settings, Text


class Replies:
    """Part of the conductor, and like it used only on the call's thread. `step` feeds the turn machine."""

    def __init__(
        self,
        stages: Stages,
        config: Callable[[], CallConfig],
        conversation: Conversation,
        tools: ToolRunner,
        thread: CallThread,
        speaker: Speaker,
        step: Callable[[turns.Signal], None],
    ) -> None:
        self.current: Reply | None = None
        self.seconds_spoken = 0.0  # in the replies that have ended
        self.unanswered: TurnTimes | None = (
            None  # of a turn for which only the server's tools have run so far
        )
        self._released = False
        self._scope = WHOLE_CONVERSATION  # of the current reply
        self._stages = stages
        self._config = config
        self._conversation = conversation
        self._tools = tools
        self._thread = thread
        self._speaker = speaker
        self._step = step

    @property
    def active_id(self) -> str | None:
        """Of the reply that is playing or paused. Nobody outside knows of a held one."""
        return self.current.id if self.current and self._released else None

    def hold_answer(
        self,
        settings: Settings,
        user_language: str | None,
        turn_times: TurnTimes | None = None,
        pending: str | None = None,
        scope: Scope = WHOLE_CONVERSATION,
    ) -> None:
        """`pending` is the text of a turn that is not committed yet."""
        settings = self._config().for_handlers(settings)
        settings = replace(settings, language=settings.language or user_language)
        settings = self._conversation.in_spoken_language(settings)
        prompt = self._conversation.prompt(settings, pending, scope)  # first, since it may be refused
        self.discard()
        self._hold(settings, turn_times, scope).start(prompt, self._thread.report_recovery)

    def hold_say(self, say: turns.Say) -> None:
        config = self._config()
        reply = self._hold(replace(config, agent=say.agent or config.agent).for_handlers())
        if say.apology:
            reply.apologise("stt")
        elif say.sound:
            reply.start_sound(say.sound)
        else:
            reply.start(Text(say.text), self._thread.report_recovery)

    def release(self, request_id: Hashable = None) -> None:
        reply, self._released = self.current, True
        assert reply
        self._thread.emit(events.ReplyStarted(reply.id, request_id))
        self._speaker.connect(reply.id, reply.playout)
        self._report_failure(reply)
        reply.playout.play()

    def discard(self) -> None:
        if self.current:
            self.current.stop()
            self.current = None

    def end(self, outcome: events.Outcome) -> None:
        reply, self.current = self.current, None
        assert reply
        seconds, text = reply.stop()
        self.seconds_spoken += seconds
        completed = outcome in ("completed", "incomplete")
        if reply.too_long and self._scope == WHOLE_CONVERSATION:
            self._conversation.forget_question()
        if self._scope.kept:
            self._conversation.record(
                Entry(reply.id, Message("assistant", text), reply.script, seconds, completed)
            )
            # Tools run only after the words before them have played, so that "no, wait" comes in time.
            calls = reply.tool_calls if completed else []
            times = reply.times_so_far()
            for_client = self._tools.start(calls, reply.settings).for_client
            if calls and not for_client and not reply.delays:
                self.unanswered = times
        else:
            for_client = client_calls(reply) if completed else {}
        figures = (seconds, reply.delays, reply.playout.underruns, reply.usage)
        self._thread.emit(events.ReplyEnded(reply.id, outcome, text, *figures, for_client))
        self._tools.run_instant_tools()

    def prepare_llm(self) -> None:
        if not self.current:
            self._conversation.prepare_llm()

    def _hold(
        self, settings: Settings, turn_times: TurnTimes | None = None, scope: Scope = WHOLE_CONVERSATION
    ) -> Reply:
        def notify(reply: Reply, notice: Notice) -> None:
            self._thread.post(partial(self._on_notice, reply, notice))

        self._conversation.stop_preparing()
        self._scope, self._released, self.unanswered = scope, False, None
        call_id, apology = self._thread.call_id, self._config().rules.apology
        self.current = Reply(self._stages, call_id, settings, self._speaker, turn_times, apology, notify)
        return self.current

    def _report_failure(self, reply: Reply) -> None:
        if error := reply.unreported_error:
            reply.unreported_error = None
            self._thread.report_failure(error)

    def _on_notice(self, reply: Reply, notice: Notice) -> None:
        if reply is not self.current:
            return
        if notice == "ready":
            self._step("reply_ready")
        elif notice == "failed" and self._released:  # a held reply may yet be discarded, failure and all
            self._report_failure(reply)
        elif notice == "sounding" and (delays := reply.delays):
            self._thread.emit(events.ReplySounding(reply.id, delays))
        elif notice != "generated" and (text := reply.playout.unshown_text()):
            self._thread.emit(events.ReplyText(reply.id, text))
        if notice == "sounding":
            self._step("reply_sounding")
        elif notice == "drained":
            self.end(reply.outcome)
            self._step("question_asked" if barge_in.yes_was_an_answer(reply) else "reply_over")
            if not self._tools.running:  # on a CPU it would hold up the reply to their results
                self.prepare_llm()
        elif reply.generated and self.active_id and self._scope.kept:
            self._conversation.make_room(reply.script.text)
