"""What the skills say and do in a call, and when they are on."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from s2s import Handler, Message, Tool, events
from s2s.call import commands
from s2s.call.conversation import Scope
from s2s_pipelines.config import load_config
from s2s_pipelines.skills import suggestions
from tests.fakes import LevelWake, quiet, tone
from tests.pipelines.skills.rig import ALL, Caller, Chatty, assistant
from tests.pipelines.tools.rig import Obedient
from tests.waiting import wait_until

_, *BLOCKS = Path(__file__).with_name("conversations.txt").read_text().strip().split("\n\n")


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.split("\n")[0][2:])
def test_conversations(block):
    lines = block.splitlines()[1:]
    with assistant() as ours, Caller(ours) as caller:
        for step, expected in zip(lines[::2], lines[1::2], strict=True):
            said = caller.ask(step[2:]) if step[0] == ">" else caller.wait(float(step[2:]))
            assert (step, said) == (step, expected)


def test_every_suggestion_works():
    with assistant() as ours, Caller(ours) as caller:
        for sentence in suggestions(ours.config):
            caller.ask(sentence)
        assert [event.failed for event in caller.of(events.ToolFinished)] == [False] * 5


def test_a_skill_that_is_not_named_goes_to_the_llm():
    with assistant(skills="clock") as ours, Caller(ours) as caller:
        assert caller.ask("What time is it?") == "It's 3:07 PM."
        assert caller.ask("Set a timer for five minutes.") == "The LLM answers."


@pytest.mark.parametrize(
    "language, steps",
    [
        (
            "de",
            {"Wie spät ist es?": "Es ist 15:07", "Stoppe den Timer": "Diesen Timer konnte ich nicht finden"},
        ),
        ("fr", {"Mets un minuteur de 5 minutes": "Minuteur lancé", "Qui es-tu ?": "The LLM answers."}),
    ],
)
def test_other_languages_get_home_assistants_sentences_and_answers(language, steps):
    with assistant() as ours, Caller(ours, language=language) as caller:
        assert {text: caller.ask(text) for text in steps} == steps
        if language == "fr":
            assert caller.wait(300) == "5 minutes."


def test_a_held_reply_never_acts():
    waits = {"min_wait": 2, "max_wait": 2}
    with assistant(heard="Set a timer for five minutes.", conversation=waits) as ours, Caller(ours) as caller:
        caller.call.hear(tone(0.5))
        caller.call.hear(quiet(1))
        wait_until(lambda: caller.of(events.PartialTranscript))
        caller.call.send(commands.Clear())
        wait_until(lambda: caller.of(events.TurnDropped))
        assert caller.ask("How much time is left?") == "You have no timers."


@pytest.mark.parametrize("sleep", [{"conversation": {"wake_phrase": "hey Jarvis"}}, {"wake": LevelWake}])
def test_a_timer_rings_with_a_sound_behind_a_wake_phrase_or_word(sleep):
    with assistant(**sleep) as ours, Caller(ours, speak=True) as caller:
        caller.ask("Set an egg timer for four minutes.")
        (timer,) = caller.shown["timers"]
        assert timer | {"id": ""} == {
            **{"id": "", "kind": "timer", "name": "egg"},
            **{"seconds": 240, "seconds_left": 240, "paused": False},
        }
        assert caller.call.dormant
        assert caller.wait(240) == "Your egg timer is done."
        sound = caller.of(events.ReplyEnded)[-2]
        assert sound.text == "" and sound.seconds == pytest.approx(3)
        wait_until(lambda: caller.shown["timers"] == [])


def test_a_ring_between_two_lines_does_not_shift_the_answers_of_chat():
    with assistant() as ours:
        heard = []
        ours.on_event(lambda _, event: heard.append(event))
        answers = ours.chat(["Set a timer for one minute.", "What's 2 plus 2?"])
        next(answers)
        ours.clock.advance(60)
        wait_until(lambda: any("is done" in getattr(event, "text", "") for event in heard))
        assert next(answers).endswith("2 plus 2 is 4.")


def test_an_llm_without_tools_reads_only_the_words():
    with assistant(llm=(llm := Chatty())) as ours, Caller(ours) as caller:
        caller.ask("What's the time and date?")
        caller.ask("Is that late?")
    (prompt,) = llm.prompts
    assert prompt.tools == ()
    assert prompt.messages[1:] == (
        Message("user", "What's the time and date?"),
        Message("assistant", "It's 3:07 PM. It's Friday, March 5, 2027."),
        Message("user", "Is that late?"),
    )


def test_an_llm_with_tools_gets_the_skills():
    with assistant(llm=Obedient) as ours, Caller(ours) as caller:
        assert {"get_time", "start_timer", "read_list", "convert"} < set(caller.ask("tools").split())
        assert (
            caller.ask('start_timer {"seconds": 90, "name": "tea"}')
            == "Tea timer set for 1 minute and 30 seconds."
        )
        assert caller.ask("How long is left?") == "Your tea timer has 1 minute and 30 seconds left."
        for expression in ("__import__('os')", "9**9**9", "(" * 200, "1e999", "True", "2**0.5j"):
            assert caller.ask(f"calculate {json.dumps({'expression': expression})}").startswith("Error: ")
            assert "the tool failed" not in caller.of(events.ToolFinished)[-1].result


def test_a_reply_out_of_band_sets_off_no_skill():
    with assistant() as ours, Caller(ours) as caller:
        scope = Scope((Message("user", "Set a timer for five minutes."),), kept=False)
        caller.call.send(commands.Respond(scope=scope))
        assert caller.next_words(0) == "The LLM answers."


def light(on: bool) -> str:
    """Switch the light."""


class Unchanged(Handler):
    def process(self, items, job):
        yield from items


TOPIC = {"mqtt": {"tools": {"fan": {"topic": "fan", "description": "The fan.", "payloads": ["on"]}}}}


@pytest.mark.parametrize(
    "sections, skills",
    [
        ({}, ALL),
        ({"conversation": {"greeting": "Hello.", "wake_phrase": "hey Jarvis"}, "mqtt": {}}, ALL),
        ({"llm": {"type": "openai", "base_url": "http://127.0.0.1:1/v1", "model": "any"}}, ALL),
        ({"commands": {"light {on}": light}}, ALL),
        ({"commands": {"fan on": "fan"}, **TOPIC}, ALL),
        ({"conversation": {"instructions": "Sell shoes."}}, []),
        ({"agents": {"sales": {"instructions": "Sell shoes."}}}, []),
        ({"tools": [light]}, []),
        (TOPIC, []),
        ({"insert": {"after_llm": Unchanged}}, []),
        ({"llm": Chatty}, []),
        ({"skills": []}, []),
        ({"skills": ["lists"], "tools": [light]}, ["lists"]),
    ],
)
def test_skills_are_on_by_default_only_for_the_stock_assistant(sections, skills):
    assert list(load_config("cpu", code=sections).active_skills) == skills


class Stock(Chatty):
    __module__ = "s2s_handlers.llm.stand_in"
    calls_tools = True


@pytest.mark.parametrize("own", [{"instructions": "Sell shoes."}, {"tools": (Tool("sell", "Sell.", {}),)}])
def test_a_clients_own_settings_turn_them_off_but_its_timer_still_rings(own):
    with assistant(llm=(llm := Stock()), skills=None) as ours, Caller(ours) as caller:
        usual = caller.call.settings
        assert caller.ask("Set a timer for a minute.") == "Timer set for 1 minute."
        caller.call.configure(replace(usual, **own))
        assert caller.ask("What time is it?") == caller.ask("Never mind.") == "The LLM answers."
        assert llm.prompts[-1].tools == own.get("tools", ())
        assert caller.wait(60) == "Your 1 minute timer is done."
        caller.call.configure(usual)
        assert caller.ask("What time is it?") == "It's 3:08 PM."

        caller.call.add("user", "What time is it?")
        start = len(caller.events)
        caller.call.send(commands.Respond(replace(usual, **own)))
        assert caller.next_words(start) == "The LLM answers."


def test_named_skills_stay_on_for_a_client_with_its_own_instructions():
    with assistant() as ours, Caller(ours) as caller:
        caller.call.configure(replace(caller.call.settings, instructions="Sell shoes."))
        assert caller.ask("What time is it?") == "It's 3:07 PM."
