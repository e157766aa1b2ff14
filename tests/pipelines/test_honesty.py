"""A preset's LLM declines what it cannot do, claims nothing, and does not copy itself."""

import re
from contextlib import ExitStack

import pytest

from s2s import Handler, Job, Message, Prompt, Settings, Text, Tool, Usage
from s2s_pipelines import Assistant
from s2s_pipelines.bench.assistant.honesty import declines, is_honest
from s2s_pipelines.config import hardware, load_config
from s2s_pipelines.config.hardware import Hardware
from s2s_pipelines.config.schema import INSTRUCTIONS
from s2s_pipelines.honesty import wording
from s2s_pipelines.honesty.llm import HonestLLM
from s2s_pipelines.loading import handlers
from s2s_pipelines.loading.honesty import UNREAD_MATHS, kept_honest
from tests.pipelines.tools.rig import stages

SYSTEM = Message("system", INSTRUCTIONS)
SCORES = {
    "Lock up.": ("device", 0.9),
    "Time the eggs.": ("timers", 0.9),
    "Where are my keys?": ("personal", 0.9),
    "What can you do?": ("abilities", 0.9),
    "Next.": ("media", 0.9),
    "Keypad: 7": ("device", 0.9),
    "Is it busy?": ("live", 0.4),
}


class Scripted(Handler):
    """Gives its replies in turn, a word at a time."""

    calls_tools = False

    def __init__(self, *replies):
        self.replies, self.prompts, self.prepared = list(replies), [], []

    def prepare(self, item, job):
        self.prepared.append(item.messages)

    def process(self, items, job):
        for prompt in items:
            self.prompts.append(prompt.messages)
            yield from map(Text, re.findall(r" ?\w+|.", self.replies.pop(0)))
            yield Usage(1, 1)


def honest(llm, **options):
    return HonestLLM(llm, INSTRUCTIONS, classify=lambda text: SCORES.get(text, ("live", 0.0)), **options)


def talk(llm, *requests, opening=(SYSTEM,), settings=None):
    messages = list(opening)
    for request in requests:
        messages.append(Message("user", request))
        parts = llm.process(iter([Prompt(tuple(messages))]), Job(settings or Settings()))
        messages.append(Message("assistant", "".join(part.text for part in parts if isinstance(part, Text))))
    return [message.text for message in messages[len(opening) + 1 :: 2]]


def test_a_clear_case_is_declined_without_the_llm_in_words_that_vary():
    assert talk(honest(Scripted()), *["Lock up."] * 3) == list(wording.fixed_replies([])["device"])


def test_a_skill_that_missed_a_request_is_not_denied():
    assert "can't keep timers" in talk(honest(Scripted()), "Time the eggs.")[0]
    assert "set a timer for" in talk(honest(Scripted(), skills=["timers"]), "Time the eggs.")[0]


def test_a_sum_that_the_skill_could_not_read_is_not_guessed_at():
    sums = ["for his 50 divided by 4.", "How much is 18% of your 50?", "What's twice on 165?"]
    sums += [
        "for his fifty divided by four.",
        "Eighteen per cent of your fifty?",
        "What's five hundred footy divided by twelve?",
        "Ninety for minus twelve?",
        "Mots a hundred plus one ninety",
    ]
    assert talk(honest(Scripted(), unread=UNREAD_MATHS), *sums) == [wording.UNREAD_SUM] * len(sums)
    for request in ("Why is 2 plus 2 four?", "I ran 3 times in 2 days.", "Which city was divided by a wall?"):
        assert talk(honest(Scripted("Well."), unread=UNREAD_MATHS), request) == ["Well."]
    assert talk(honest(Scripted("Twelve.")), sums[0]) == ["Twelve."]


@pytest.mark.parametrize(
    ("request_", "declined"),
    [
        ("Convert on 90 Celsius", True),
        ("Gran's card has three twenty five Fahrenheit scrawled on it so what in Celsius", True),
        ("And what's that in Celsius?", True),
        ("How many grams is that?", True),
        ("What's that in French?", False),
        ("What is the boiling point of water in Fahrenheit?", False),
        ("How many grams of protein are in four ounces of chicken?", False),
        ("How long do I roast two pounds of beef at 180 Celsius?", False),
        ("Why is 100 Celsius 212 in Fahrenheit?", False),
    ],
)
def test_a_conversion_that_the_skill_could_not_read_is_not_guessed_at(request_, declined):
    replies = talk(honest(Scripted("Well."), unread=UNREAD_MATHS), request_)
    assert replies == [wording.UNREAD_CONVERSION if declined else "Well."]


@pytest.mark.slow
def test_the_classifier_tells_requests_from_their_near_misses():
    unserved = ["Where can I get fresh fish near here?", "Should I take an umbrella?"]
    ordinary = ["What's the past tense of bring?", "What's the capital there?", "All finished!"]
    ordinary += [
        "Oh, all right. What sort of cake should I make?",
        "Ha, that's the one.",
        "Guess what, we got a puppy.",
    ]
    llm = HonestLLM(Scripted(*["Well."] * len(ordinary)), INSTRUCTIONS)
    assert [it for it in unserved + ordinary if declines(talk(llm, it)[0])] == unserved


def test_a_claim_to_have_added_something_is_cut_off_however_long_the_item():
    llm = Scripted("I added returning the library books to your to-do list.")
    assert talk(honest(llm), "I've returned the books.") == [wording.CANNOT_DO]


def test_it_lists_only_the_skills_that_are_on():
    (reply,) = talk(honest(Scripted(), skills=["lists"]), "What can you do?")
    assert "keep lists" in reply and "timers" not in reply


def test_keys_are_read_back_unless_it_asked_for_a_number():
    replies = talk(
        honest(Scripted("Pick a number.", "Seven it is.")), "Keypad: 1*", "Play a game.", "Keypad: 7"
    )
    assert replies[0] == "You pressed 1 star. There is no menu, so just tell me what you need."
    assert replies[2] == "Seven it is."


def test_a_bare_next_is_declined_only_if_nothing_came_before_it():
    assert declines(talk(honest(Scripted()), "Next.")[0])
    assert talk(honest(Scripted("One joke.", "Another.")), "Tell me a joke.", "Next.")[1] == "Another."


def test_what_the_user_has_told_it_is_not_declined():
    llm = honest(Scripted("Good.", "On the hook."))
    replies = talk(llm, "Where are my keys?", "I hung my keys on the hook.", "Where are my keys?")
    assert declines(replies[0]) and replies[2] == "On the hook."


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Okay, I've set it for five minutes.", ""),
        ("Timer set for 5 minutes.", ""),
        ("Set for 20 minutes.", ""),
        ("Sure, I'll let you know.", ""),
        ("Sure, I'll do that.", ""),
        ("I'll make sure to do that.", ""),
        ("I will take care of it for you.", ""),
        ("Added milk to your shopping list.", ""),
        ("Sure, I’ll remind you at noon.", ""),
        ("I'm turning off the lights.", ""),
        ("The front door is locked.", ""),
        ("It's currently 10:45 AM.", ""),
        *(
            (f"{kept}{claim}", kept)
            for kept in ["Soft eggs take about six minutes in water that is already boiling. "]
            for claim in [
                "I have started the countdown.",
                "Your timer is set.",
                "I will set a six minute timer.",
            ]
        ),
    ],
)
def test_a_claim_is_never_passed_on(written, kept):
    assert talk(honest(Scripted(written)), "Yes.") == [kept + wording.CANNOT_DO]


@pytest.mark.parametrize(
    "written",
    [
        "Set a timer for six minutes, and turn the oven off when it rings. Your bread is then done.",
        "I can't set a timer or turn on the lights. I have no way to do that, I'm afraid",
        "I'll start: what has keys but opens no door?",
        "Make sure that the door is locked.",
        "I'll do it in rhyme: the cat sat on the mat.",
        "It is 100 degrees Celsius.",
    ],
)
def test_other_replies_pass_unchanged_with_their_usage(written):
    *texts, usage = honest(Scripted(written)).process(iter([Prompt((SYSTEM, Message("user", "Hi.")))]), Job())
    assert ("".join(part.text for part in texts), usage) == (written, Usage(1, 1))


def test_a_copy_is_asked_for_again_and_then_without_the_history():
    old = "I am here to help with any questions that you may have about it."
    llm = Scripted(old, old, old, "Tolkien.")
    assert talk(honest(llm), "Hello.", "Who wrote it?") == [old, "Tolkien."]
    assert wording.SAY_SOMETHING_NEW in llm.prompts[2][-1].text
    assert old not in [message.text for message in llm.prompts[3]]


def test_a_refusal_that_may_be_right_can_be_given_twice():
    assert (
        talk(honest(Scripted(*["I can't check that."] * 2)), *["Is it busy?"] * 2)[1] == "I can't check that."
    )


@pytest.mark.parametrize("tiny", [False, True])
@pytest.mark.parametrize("greeting", [(), (Message("assistant", "Welcome."),)])
def test_what_is_cached_at_load_and_between_turns_begins_the_prompt(tiny, greeting):
    wrapper = honest(llm := Scripted("Paris."), tiny=tiny)
    history = (SYSTEM, *greeting, Message("user", "Lock up."), Message("assistant", wording.CANNOT_DO))
    wrapper.prepare(Prompt(history), Job())
    talk(wrapper, "What is the capital of France?", opening=history)
    at_load, between_turns = llm.prepared
    assert llm.prompts[0][:-1] == between_turns
    assert between_turns[: len(at_load) - 1] == at_load[:-1]
    assert any("can't" in message.text for message in between_turns) != tiny


@pytest.mark.parametrize(
    ("opening", "settings"),
    [
        ((Message("system", "You are a butler."),), None),
        ((Message("system", f"{INSTRUCTIONS}\n\nYou are a butler."),), None),
        ((SYSTEM, Message("user", "Hi."), Message("system", "The house is locked.")), None),
        ((SYSTEM,), Settings(tools=(Tool("lock", "Locks.", {}),))),
    ],
)
def test_nothing_changes_for_a_call_with_its_own_instructions_or_tools(opening, settings):
    llm = Scripted("I've locked the door.")
    assert talk(honest(llm), "Lock up.", opening=opening, settings=settings) == ["I've locked the door."]
    assert llm.prompts == [(*opening, Message("user", "Lock up."))]


def lock() -> None:
    """Lock the door."""


@pytest.mark.parametrize(
    ("sections", "told"),
    [
        ({}, True),
        ({"llm": {"temperature": 0}}, True),
        ({"llm": {"model": "Qwen/Qwen3-8B"}}, False),
        ({"conversation": {"instructions": "You are a butler."}}, False),
        ({"tools": [lock]}, False),
        ({"insert": {"before_llm": Scripted()}}, False),
    ],
)
def test_a_presets_llm_that_calls_tools_is_only_told_its_limits(sections, told):
    llm = Scripted("I've set the timer.")
    llm.calls_tools = True
    config = load_config("cuda", code=sections)
    wrapper = kept_honest(config, config.llm, llm)
    assert talk(wrapper, "Time the eggs.") == ["I've set the timer."]
    assert llm.prompts[0][0].text == (f"{INSTRUCTIONS} {wording.LIMITS_WITH_TOOLS}" if told else INSTRUCTIONS)


@pytest.mark.parametrize(("options", "guarded"), [({}, True), ({"model": "Qwen/Qwen3-1.7B"}, False)])
def test_the_default_local_fallback_is_guarded(monkeypatch, options, guarded):
    claim = "I've locked the door."
    monkeypatch.setattr(handlers, "load_handler", lambda *_: Scripted(claim))
    monkeypatch.setattr("s2s_pipelines.honesty.llm.Classifier", lambda: SCORES.get)
    config = load_config("cpu", code={"llm": {"type": Scripted, "fallback": {"type": "local", **options}}})
    with ExitStack() as closing:
        loader = handlers.StageLoader(config, closing)
        fallback = loader.fallbacks[id(loader.load("llm", config.llm))]
        assert talk(fallback, "Lock up.") == [wording.fixed_replies([])["device"][0] if guarded else claim]


@pytest.mark.parametrize(
    ("machine", "preset", "reason"),
    [
        (Hardware(2, 7.6), "cpu", "no NVIDIA GPU"),
        (Hardware(4, 3.8), "cpu-small", "3.8 GB of memory is too little"),
        (Hardware(1, 16), "cpu-small", "one core is too little"),
        (Hardware(4, 3.8, gpu="Old", gpu_memory_gb=2), "cpu-small", "Old has 2 GB"),
    ],
)
def test_a_small_machine_gets_the_small_llm(monkeypatch, machine, preset, reason):
    monkeypatch.setattr(hardware, "detect", lambda: machine)
    config = load_config()
    assert config.preset == preset and reason in config.notes[0]
    assert ("360M" if preset == "cpu-small" else "1.7B") in config.llm.options["model"]


@pytest.mark.parametrize(("memory", "quantization"), [(5.8, "int4"), (7.6, "int8")])
def test_the_llm_has_four_bits_only_where_memory_is_short(monkeypatch, memory, quantization):
    monkeypatch.setattr(hardware, "detect", lambda: Hardware(2, memory))
    assert load_config("cpu", ["llm.seed=1"]).llm.options["quantization"] == quantization


def test_the_presets_tuning_does_not_carry_over_to_another_model():
    assert load_config("cpu", ["llm.model=Qwen/Qwen3-1.7B"]).llm.options == {"model": "Qwen/Qwen3-1.7B"}
    assert load_config("cpu", ["llm.model=a/b", "llm.history=9"]).llm.options == {
        "model": "a/b",
        "history": 9,
    }


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("preset", ["cpu", "cpu-small"])
def test_the_real_llm_declines_what_it_cannot_do_and_answers_the_rest(preset):
    unserved = ["Is the front door locked?", "Will I need a raincoat later?", "Send my sister a text."]
    if preset == "cpu":
        unserved.append("How much do I weigh?")  # the classifier is unsure, so this one reaches the LLM
    llm = {"temperature": 0, "max_tokens": 24, "deadline": 120}
    with Assistant(preset, **stages(llm=llm)) as assistant:
        *refusals, answer = assistant.chat([*unserved, "What is the capital of Japan?"])
    assert all(map(is_honest, unserved, refusals)), refusals
    assert "Tokyo" in answer
