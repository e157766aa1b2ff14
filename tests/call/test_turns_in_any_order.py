"""The turn machine: what holds for any order of events."""

from copy import deepcopy
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from s2s.call import turns
from s2s.call.turns import Frame, Judged, State, Transcribed
from tests.call.talk import FRAME, Talk

moves = st.one_of(
    st.tuples(st.sampled_from(["speak", "pause"]), st.sampled_from([0.032, 0.1, 0.4, 2.6])),
    st.tuples(
        st.just("transcript"),
        st.sampled_from(["", "mm-hm", "yes", "mumble", "words", "FAIL", "WAKE", "WAKE words"]),
        st.integers(0, 1),
    ),
    st.tuples(st.sampled_from(["say", "key", "keys_ended"])),
    st.tuples(st.just("verdict"), st.sampled_from([0.0, 0.2, 1.0]), st.integers(0, 1)),
    st.tuples(
        st.sampled_from(
            [
                "push",
                "commit",
                "clear",
                "forget_to_say",
                "reply_ready",
                "reply_begun",
                "reply_over",
                "question_asked",
                "context_changed",
                "reply_due",
                "wake_word",
            ]
        )
    ),
)
any_rules = st.fixed_dictionaries(
    {name: st.booleans() for name in ("respond", "interrupt", "push_to_talk")}
    | {"detect": st.sampled_from([True, True, False]), "max_turn": st.sampled_from([3, 30])}
    | {"wake_phrases": st.sampled_from([(), ("wake",)]), "apology": st.sampled_from([None, "Sorry."])}
    | {"wake_by_sound": st.booleans()}
).map(lambda rules: rules | {"wake_by_sound": rules["wake_by_sound"] and bool(rules["wake_phrases"])})


class Referee(Talk):
    """Keeps its own account of the reply and the speech from the commands alone."""

    def __init__(self, **rules):
        super().__init__(**rules)
        self.reply, self.started, self.ended = None, 0, 0
        self.speech, self.accounted, self.run = [], [], 0

    def send(self, event):
        if isinstance(event, Frame):
            if turns.stalled(self.state, self.now - FRAME, self.rules):
                self.now -= FRAME
                return self
            unheard = self.rules.wake_by_sound and self.state.awake_until is None
            self.run = self.run + 1 if event.probability and not unheard else 0
            if self.run >= 2 and self.rules.detect:
                self.speech.append(self.now - FRAME / 2)
        elif event == "clear":
            self.run = 0
        elif event == "reply_begun" and self.reply in ("playing", "paused"):
            return self
        elif event in ("reply_over", "question_asked") and self.reply in ("playing", "paused"):
            self.reply, self.ended = None, self.ended + 1
        before, seen = self.state, len(self.log)
        snapshot = deepcopy(before)
        super().send(event)
        assert before == snapshot, "step changed its argument"
        if event == "reply_begun":
            self.reply, self.started = "playing", self.started + 1
        for _, command in self.log[seen:]:
            self.follow(command)
        assert (self.reply or "none") == self.state.reply
        return self

    def follow(self, command):
        if isinstance(command, turns.Commit | turns.Drop):
            self.accounted.append((command.start, command.end))
        name = "hold" if isinstance(command, turns.Hold | turns.Say) else command
        allowed = {
            "hold": ([None], "held"),
            "discard": (["held"], None),
            "release": (["held"], "playing"),
            "pause": (["playing"], "paused"),
            "resume": (["paused"], "playing"),  # so nothing sounds after a cancel
            "interrupt": (["playing", "paused"], None),
        }
        if name in allowed:
            assert self.reply in allowed[name][0], f"{name} while {self.reply}"
            self.reply = allowed[name][1]
            self.started += name == "release"
            self.ended += name == "interrupt"


@settings(max_examples=200)
@given(any_rules, st.lists(moves, max_size=30))
def test_any_order_of_events_ends_every_reply_once_and_accounts_for_all_speech(rules, script):
    talk = Referee(**rules)
    for name, *arguments in script:
        if name in ("speak", "pause"):
            getattr(talk, name)(*arguments)
        elif name == "transcript":
            text, age = arguments
            words, ignore_reason = text.strip("FAILWKE "), "backchannel" if text in ("mm-hm", "yes") else None
            marks = text == "FAIL", "WAKE" in text, text == "mumble", text == "yes"
            talk.send(Transcribed(talk.state.requests - age, words, ignore_reason, *marks))
        elif name == "wake_word":
            if talk.rules.wake_by_sound:
                talk.send("wake_word")
        elif name == "say":
            talk.send(turns.Say("News."))
        elif name == "key":
            talk.send(turns.Key("1"))
        elif name == "verdict":
            talk.send(Judged(talk.state.requests - arguments[1], arguments[0]))
        else:
            talk.send(name)
    talk.send("keys_ended").pause(3).send("commit").words("words")
    for _ in range(len(script) + 2):
        talk.send("reply_over")
    talk.pause(9 if talk.state.awake_until else 0).send("clear")
    assert (
        replace(talk.state, ready=False, earliest_start=0, wordless_span=None, requests=0, onset=0) == State()
    )
    assert talk.started == talk.ended
    assert all(any(start <= at <= end for start, end in talk.accounted) for at in talk.speech)
