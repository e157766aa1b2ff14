"""Real PortAudio on a virtual sound card, with the speaker fed back into the microphone."""

import ctypes.util
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from s2s import Audio
from s2s.call.apology import recording
from s2s.transports.local.files import read_audio, write_audio
from tests.built_in import synthesize
from tests.fakes import fake_overrides
from tests.transports.local import sound_card

pytestmark = [pytest.mark.slow, pytest.mark.time_critical]

STORY = (
    "The lighthouse stood at the end of a long stone pier. Every evening its keeper climbed two hundred "
    "steps and lit the great lamp. Ships far out at sea would watch for it, and steer away from the rocks. "
    "One winter a storm blew for nine days without a break. The keeper ran out of oil, so he burned his "
    "chairs and then his table. Not a single ship was lost, and the town built him a new house. "
)


@pytest.fixture
def card(need):
    need(shutil.which("pulseaudio") and shutil.which("pactl"), "pulseaudio and its ALSA plugin")
    need(ctypes.util.find_library("portaudio"), "PortAudio")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket's name
        card = sound_card.SoundCard(Path(folder))
        try:
            card.plug()
            yield card
        finally:
            card.unplug()


@pytest.fixture
def start(card):
    started = []

    def start(*arguments, **options):
        command = [sys.executable, "-P", *arguments]
        started.append(subprocess.Popen(command, env=card.environment, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def tell_story(start, *overrides):
    """The cpu preset's VAD, STT and voice. It speaks at once, so the canceller has learnt nothing yet."""
    stages = ["turn.type=text", "llm.type=s2s_pipelines.bench.stages:FixedLLM"]
    greeting = f"conversation.greeting={STORY * 3}"
    process = start(sound_card.__file__, *stages, greeting, *overrides, stdout=subprocess.PIPE)
    return process, map(json.loads, process.stdout)


def until(events, wanted):
    seen = []
    for event in events:
        seen.append(event)
        if wanted(event):
            return seen
    pytest.fail(f"The call ended early: {seen}")


def disturbs(event):
    """Even a pause counts: the activity is "hearing" from the moment that a reply pauses."""
    return event.get("activity") == "hearing" or event["kind"] in ("TurnDropped", "ReplyEnded", "Fault")


def spoken_for(seconds, events):
    """The last event: either that so much was played, or what disturbed it."""
    return until(events, lambda event: disturbs(event) or event == {"kind": "Played", "seconds": seconds})[-1]


@pytest.fixture
def person(request, tmp_path, steady_voice):
    """Someone asking for the lights to be turned off: a recording if there is one, else another voice."""
    try:
        folder = request.getfixturevalue("shared") / "audio/commands-home"
        voice = read_audio(folder / "turn-off-all-of-the-lights-in-the-office.wav")  # a noisy one
    except pytest.skip.Exception:
        voice = synthesize(
            "Turn off all of the lights in the office.", voice=steady_voice("en_US-john-medium")
        )
    write_audio(tmp_path / "person.wav", Audio(voice.samples * 0.5 / np.abs(voice.samples).max(), voice.rate))
    return tmp_path / "person.wav"


def test_it_never_interrupts_itself_but_a_person_can(card, start, person):
    process, events = tell_story(start)
    assert spoken_for(10, events) == {"kind": "Played", "seconds": 10}
    process.send_signal(signal.SIGSTOP)  # a dropout
    time.sleep(0.3)
    process.send_signal(signal.SIGCONT)
    assert spoken_for(25, events) == {"kind": "Played", "seconds": 25}

    card.speak(person)
    ending = until(events, lambda event: event["kind"] == "ReplyEnded")[-1]
    assert ending["outcome"] == "interrupted"
    assert ending["seconds"] >= 25
    heard = until(events, lambda event: event["kind"] == "TurnCommitted")[-1]["text"].lower()
    assert any(word in heard for word in ("turn", "all", "light", "office")), heard  # overlap garbles some


def test_without_cancellation_the_same_card_makes_it_hear_itself(start):
    _, events = tell_story(start, "audio.echo_cancellation=false")
    assert spoken_for(25, events) == {"kind": "ActivityChanged", "activity": "hearing"}


@pytest.fixture
def talk(start):
    """`s2s talk`, once it has its devices, and humming."""
    overrides = fake_overrides("audio.input=pulse", "audio.output=pulse", f"conversation.greeting={STORY}")
    process = start("-m", "s2s_pipelines", "talk", *(f"--set={o}" for o in overrides), stderr=subprocess.PIPE)
    until(process.stderr, lambda line: "Using microphone" in line)
    return process


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_quietly(talk, stop):
    talk.send_signal(stop)
    assert "Traceback" not in talk.communicate(timeout=30)[1]
    assert talk.returncode in (0, 130)


def test_a_sound_card_that_vanishes_is_reopened_when_it_returns(card, talk):
    card.unplug()
    until(talk.stderr, lambda line: "come back" in line)
    card.plug()
    until(talk.stderr, lambda line: "Sound is back" in line)


def test_a_dozing_call_hears_the_whole_of_a_wake_phrase(card, start, tmp_path):
    write_audio(tmp_path / "person.wav", recording())  # "Sorry, something went wrong."
    stages = [f"{name}.type=s2s_pipelines.bench.stages:Fixed{name.upper()}" for name in ("llm", "tts")]
    stages += ["turn.type=text", "conversation.wake_phrase=sorry something", "conversation.greeting=Hi."]
    events = map(json.loads, start(sound_card.__file__, *stages, stdout=subprocess.PIPE).stdout)
    until(events, lambda event: event["kind"] == "ReplyEnded")
    time.sleep(3)  # for it to doze off after the echo of its greeting
    card.speak(tmp_path / "person.wav")
    turn = until(events, lambda event: event["kind"] == "TurnCommitted")[-1]
    assert turn["text"].lower().startswith("went wrong")
    until(events, lambda event: event["kind"] == "Played")


def test_a_timer_set_after_the_wake_word_rings_while_it_sleeps(card, start, tmp_path, steady_voice):
    request = synthesize("Hey Jarvis. Set a timer for five seconds.", voice=steady_voice())
    write_audio(tmp_path / "person.wav", request)
    card.environment["XDG_DATA_HOME"] = str(tmp_path)
    settings = ["turn.type=text", "llm.type=s2s_pipelines.bench.stages:FixedLLM", "skills=[timers]"]
    settings += ["wake.model=hey_jarvis", "conversation.wake_turns=0", "conversation.greeting=Hi."]
    events = map(json.loads, start(sound_card.__file__, *settings, stdout=subprocess.PIPE).stdout)
    until(events, lambda event: event["kind"] == "ReplyEnded")
    time.sleep(3)  # for it to doze off after the echo of its greeting
    card.speak(tmp_path / "person.wav")

    def spoke(event):
        return event["kind"] == "ReplyEnded" and event["text"]

    assert "5 seconds" in until(events, spoke)[-1]["text"]
    ringing = until(events, spoke)
    chime, words = (event for event in ringing if event["kind"] == "ReplyEnded")
    assert (chime["outcome"], words["outcome"]) == ("completed", "completed") and "is done" in words["text"]
    assert {"kind": "WakeChanged", "awake": True} not in ringing


def test_a_frozen_sound_server_is_reported(card, start):
    call = start(
        sound_card.__file__,
        *fake_overrides("conversation.greeting=Hello there, how are you?"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    until(call.stdout, lambda line: "Played" in line)
    card.server.send_signal(signal.SIGSTOP)
    assert "stopped responding" in call.communicate(timeout=60)[1]


def test_a_sound_server_that_freezes_before_the_stream_opens_is_reported(card, start):
    script = f"""
import os, signal
from s2s.transports.local import sound_card, streams
audio, streams.call_with_timeout.__defaults__ = sound_card.LocalAudio("pulse", "pulse"), (1,)
os.kill({card.server.pid}, signal.SIGSTOP)
audio._test_devices()
"""
    assert "stopped responding" in start("-c", script, stderr=subprocess.PIPE).communicate(timeout=60)[1]
