"""The rules of turn-taking."""

from copy import copy

from s2s.call.rules import Rules
from s2s.call.turns.half_duplex import wait_out_echo
from s2s.call.turns.messages import (
    Announce,
    Commit,
    Decision,
    Drop,
    Event,
    Frame,
    Hold,
    Judged,
    Say,
    Show,
    Transcribe,
    Transcribed,
)
from s2s.call.turns.state import Cut, State, Turn
from s2s.events import DropReason

_HYSTERESIS = 0.15  # speech that has begun goes on while it stays this near the threshold
_COUGH = 0.5  # seconds: more voice than this, added to a turn, is not passed over as a noise
_LAST_CHANCE = 0.7  # seconds of silence after which a turn with nothing to answer is given up
_OVERHEARD = 3.0  # seconds: longer talk among others is dropped at once, not transcribed again and again
_MANUAL_TURN_LIMIT = 360.0
_SYLLABLE = 0.2  # seconds: a shorter sound without words is a click
LOOK_BACK = 6.0  # seconds by which a turn may reach back, for sounds that had no words on their own


def step(state: State, event: Event, now: float, rules: Rules) -> tuple[State, list[Decision]]:
    machine = _Step(state, now, rules)
    machine.take(event)
    machine.decide()
    return machine.state, machine.decisions


def stalled(state: State, now: float, rules: Rules) -> bool:
    """The turn is over but for its transcript, so further input must wait, to keep turns in order."""
    turn = state.turn
    if turn is None or turn.request is None:
        return False
    return turn.closed_by is not None or (rules.detect and now - turn.last_voice >= rules.max_wait)


class _Step:
    """Works on a copy: `take` notes what happened, and `decide` does whatever is now due."""

    def __init__(self, state: State, now: float, rules: Rules) -> None:
        self.state = copy(state)
        self.state.turn = copy(state.turn)
        self.now = now
        self.rules = rules
        self.decisions: list[Decision] = []

    def take(self, event: Event) -> None:
        state, turn = self.state, self.state.turn
        match event:
            case Frame():
                self.hear(event)
            case Transcribed() if turn and turn.request == event.request:
                self.read(turn, event)
            case Judged() if turn and turn.request == event.request:
                turn.finished = event.finished
            case "push" if turn is None:
                state.turn = Turn(max(state.floor, self.now - self.rules.pre_roll), self.now, 0.0)
                self.take_floor(state.turn)
                self.wake(self.rules.wake_turns + 1)
            case "commit" if turn:
                turn.closed_by = "command"
            case "clear":
                if turn:
                    self.drop(turn, "cleared", "")
                self.drop_assent()
                state.floor, state.onset, state.cut = self.now, 0.0, None
            case Say():
                state.waiting += (event,)
            case "hush":
                state.waiting = ()
            case "reply_ready":
                state.ready = True
            case "reply_begun":
                self.drop_assent()
                state.reply, state.owed, state.cut = "playing", False, None
            case "reply_sounding" if self.rules.half_duplex:
                state.sounding_since = self.now
            case "question_asked" if state.replying:
                state.reply = "none"
                self.answer_assent()
            case "reply_over" if state.replying:
                state.reply = "none"
                self.drop_assent()
            case "reply_owed":
                state.owed = True
                self.discard()
            case "context_changed":
                self.discard()

    def hear(self, frame: Frame) -> None:
        state, rules, turn = self.state, self.rules, self.state.turn
        if not rules.detect:
            if turn:
                turn.last_voice = self.now
            elif not rules.push_to_talk:
                state.turn = Turn(self.now - frame.seconds, self.now, 0.0)
            return
        if rules.half_duplex and turn is None:
            wait_out_echo(state, frame.probability >= rules.threshold, self.now)
        threshold = max(rules.threshold - _HYSTERESIS, 0.01) if state.onset else rules.threshold
        if frame.probability < threshold or self.now < state.floor:
            state.onset = 0.0
            return
        state.onset += frame.seconds
        if turn is None:
            if state.onset >= rules.min_speech:
                start = max(state.floor, self.now - state.onset - rules.pre_roll)
                asleep = bool(rules.wake_phrases) and state.awake_until is None
                state.turn = Turn(start, self.now, state.onset, ignored=asleep, began_asleep=asleep)
                self.reach_back(state.turn)
        elif turn.request is None or state.onset >= rules.min_speech:
            self.reopen(turn)
            turn.longest_pause = max(turn.longest_pause, self.now - state.onset - turn.last_voice)
            turn.last_voice = self.now
            turn.voiced += frame.seconds

    def reach_back(self, turn: Turn) -> None:
        """An STT may make nothing of a hesitant opening by itself, and read it well with what follows."""
        state, rules = self.state, self.rules
        if state.unread is None:
            return
        start, end = state.unread
        earliest = max(state.floor, self.now - min(LOOK_BACK, rules.max_turn / 2))
        if earliest <= start < turn.start and self.now - end <= rules.max_wait and not turn.ignored:
            turn.reach = turn.start - start
        else:
            state.unread = None

    def reopen(self, turn: Turn) -> None:
        if turn.request is not None:
            self.decisions.append("forget_transcription")
            turn.request, turn.answered, turn.finished, turn.void = None, False, None, None
            turn.alone = False
            self.discard()

    def read(self, turn: Turn, transcript: Transcribed) -> None:
        turn.answered = True
        state, rules = self.state, self.rules
        unreadable = transcript.unreadable
        text = "" if unreadable else transcript.text
        if turn.text and not text and not transcript.addressed:
            # A cough that confuses the STT must not lose the question. After more, that is only half of it.
            unreadable = turn.voiced - turn.voiced_in_text > _COUGH
            text = "" if unreadable else turn.text
        elif text:
            turn.voiced_in_text = turn.voiced
        over_reply = state.replying and rules.detect and not turn.announced
        if transcript.addressed:
            turn.ignored = False
            self.wake(rules.wake_turns + 1 if transcript.text else max(rules.wake_turns, 1))
        if turn.ignored:
            turn.void = "asleep"  # but "hey" may yet become "hey Jarvis"
        elif transcript.failed and turn.announced:
            turn.void = "failed"  # if the user goes on, the STT gets another try at all of it
        elif transcript.addressed and not transcript.text and not unreadable:
            turn.void = "wake_phrase"
            self.take_floor(turn)
        elif not text and transcript.failed:
            self.drop(turn, "failed", "")
        elif not transcript.text and turn.heard_from < turn.start:  # a laugh can hide the word after it
            self.reopen(turn)
            turn.alone = True
        elif unreadable and not (over_reply and turn.voiced <= _COUGH):
            turn.void = "unreadable"
            self.take_floor(turn)
        elif not text:
            self.drop(turn, "no_words", "")
            if turn.voiced >= _SYLLABLE and rules.detect:
                state.unread = (state.unread or (turn.start,))[0], turn.last_voice
        elif over_reply and transcript.assent and not state.assent:
            turn.text, state.assent, state.turn = text, turn, None
            self.decisions.append("forget_transcription")
        elif over_reply and transcript.aside:
            self.drop(turn, transcript.aside, text)
        elif state.cut and state.cut.lost:  # the rest of a turn whose start is missing
            turn.void = state.cut.lost
        else:
            turn.text = text
            self.take_floor(turn)
            self.decisions.append(Show(text))

    def decide(self) -> None:
        state = self.state
        if state.turn:
            self.advance(state.turn)
        if state.turn is None and state.reply == "paused":
            state.reply = "playing"
            self.decisions.append("resume")
        if state.cut and state.turn is None and not state.onset and self.now >= state.cut.until:
            self.answer(state.cut.lost)
        free = state.reply == "none" and (state.turn is None or state.turn.ignored) and not state.cut
        endless = not (self.rules.detect or self.rules.push_to_talk)  # a turn is always open
        if state.waiting and (free or (endless and state.reply == "none")):
            self.decisions += [state.waiting[0], "release"]
            state.reply, state.waiting = "playing", state.waiting[1:]
        elif free and state.owed:
            state.reply, state.owed = "playing", False
            self.decisions += [Hold(None), "release"]
        if state.awake_until is not None:
            if state.replying:
                self.stay_awake()
            elif state.turn is None and not state.onset and self.now >= state.awake_until:
                state.awake_until, state.turns_left = None, 0

    def wake(self, turns: int) -> None:
        if self.rules.wake_phrases:
            self.state.turns_left = turns
            self.stay_awake()

    def stay_awake(self) -> None:
        self.state.awake_until = self.now + self.rules.follow_up if self.state.turns_left else None

    def count_turn(self) -> None:
        """Each answer renews the follow-up window, so without a count a television would never let go."""
        self.state.turns_left = max(0, self.state.turns_left - 1)
        self.stay_awake()

    def advance(self, turn: Turn) -> None:
        state, rules = self.state, self.rules
        if turn.ignored:
            pass
        elif not state.replying or turn.voiced >= rules.long_speech:
            self.take_floor(turn)
        elif state.reply == "playing" and rules.detect and rules.interrupt:
            state.reply = "paused"
            self.decisions.append("pause")

        silence = self.now - turn.last_voice
        length, limit = self.now - turn.start, rules.max_turn if rules.detect else _MANUAL_TURN_LIMIT
        # Near the limit any gap ends the turn, since a cut at the limit itself would split a word.
        if length >= limit or (length >= 0.9 * limit and silence >= rules.transcribe_after):
            turn.closed_by = turn.closed_by or "cap"
        if turn.request is None and (turn.closed_by or silence >= rules.transcribe_after):
            state.requests += 1
            turn.request, turn.end = state.requests, self.now
            self.decisions.append(Transcribe(turn.request, turn.heard_from, turn.end))
        if not turn.answered:
            return

        answering = rules.respond and (turn.closed_by != "command" if rules.detect else rules.push_to_talk)
        if turn.void:
            patience = 0 if turn.ignored and length > _OVERHEARD else min(_LAST_CHANCE, rules.max_wait)
            if turn.closed_by or silence >= patience:
                self.give_up(turn, turn.void, answering)
            return
        if answering and state.reply == "none" and not self.cut_short(turn):
            state.reply, state.ready = "held", False
            self.decisions.append(Hold(turn.text))
        # Waiting on while the reply is not ready costs nothing, and the user may yet go on.
        unready = state.reply == "held" and not state.ready
        due = silence >= (rules.max_wait if unready else rules.wait(turn.finished, turn.longest_pause))
        if turn.closed_by or due:
            self.commit(turn, answering)

    def take_floor(self, turn: Turn) -> None:
        if not turn.announced:
            self.drop_assent()  # what is said now replaces it
            turn.announced = True
            self.decisions.append(Announce(turn.heard_from))
        if self.state.replying and self.rules.interrupt and (self.rules.detect or self.rules.push_to_talk):
            self.state.reply = "none"
            self.decisions.append("interrupt")

    def cut_short(self, turn: Turn) -> bool:
        return turn.closed_by == "cap" and self.rules.detect

    def commit(self, turn: Turn, answering: bool) -> None:
        state = self.state
        if not answering or self.cut_short(turn):
            self.discard()
        self.decisions.append("forget_transcription")
        self.decisions.append(Commit(turn.text, turn.heard_from, turn.end, turn.closed_by == "cap"))
        state.turn, state.floor, state.cut = None, max(state.floor, turn.end), None
        self.count_turn()
        if state.reply == "held":
            state.reply, state.owed = "playing", False
            self.decisions.append("release")
        elif answering:
            self.answer_when_over(turn, None)

    def give_up(self, turn: Turn, reason: DropReason, answering: bool) -> None:
        self.drop(turn, reason, "")
        if turn.ignored:
            return
        self.state.cut = None
        if reason == "wake_phrase":
            self.stay_awake()
        else:
            self.count_turn()
        if answering:
            self.answer_when_over(turn, reason)

    def answer_when_over(self, turn: Turn, lost: DropReason | None) -> None:
        if self.cut_short(turn):
            self.state.cut = Cut(turn.last_voice + self.rules.max_wait, lost)
        else:
            self.answer(lost)

    def answer(self, lost: DropReason | None) -> None:
        """Owe the user a reply, or else say why there is none."""
        state, rules = self.state, self.rules
        state.cut = None
        if lost is None:
            state.owed = True
            return
        words = {"failed": rules.apology, "unreadable": rules.ask_again, "wake_phrase": rules.wake_answer}
        if text := words[lost]:
            state.waiting = (Say(text, apology=lost == "failed"), *state.waiting)

    def answer_assent(self) -> None:
        state = self.state
        if state.assent and state.turn is None:
            assent, state.assent = state.assent, None
            self.take_floor(assent)
            self.commit(assent, self.rules.respond)
        self.drop_assent()

    def drop_assent(self) -> None:
        if assent := self.state.assent:
            self.state.assent = None
            self.decisions.append(Drop("backchannel", assent.text, assent.start, assent.end))

    def drop(self, turn: Turn, reason: DropReason, text: str) -> None:
        self.discard()
        self.decisions += ["forget_transcription", Drop(reason, text, turn.start, self.now)]
        self.state.turn = None

    def discard(self) -> None:
        if self.state.reply == "held":
            self.state.reply = "none"
            self.decisions.append("discard")
