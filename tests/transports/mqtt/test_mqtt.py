"""An assistant on a real mosquitto."""

import json
import re
import subprocess
import sys
import threading

import jinja2
import pytest

from s2s import S2SError, events
from s2s.transports.mqtt import bridge
from tests.fakes import LevelWake, fake_overrides, quiet, tone
from tests.waiting import wait_until

pytestmark = pytest.mark.slow

TOOLS = {
    "light": {"topic": "home/light/set", "description": "The kitchen light.", "payloads": ["ON", "OFF"]},
    "blind": {"topic": "home/blind", "description": "The blind.", "payloads": {"up": {"position": 100}}},
    "heat": {"topic": "home/heat", "description": "Degrees.", "range": [5, 25], "retain": True},
    "note": {"topic": "home/note", "description": "The shopping list."},
}


def speak(call, level=0.2):
    call.hear(tone(0.4, level=level))
    call.hear(quiet(1))


def dial(home, assistant, state="listening"):
    call = assistant.call()
    home.sees("s2s/state", state)
    return call


def test_a_turn_is_published(home):
    call = dial(home, home.online())
    speak(call)
    reply = home.news("s2s/reply", playing=call)
    assert reply == {"call": call.id, "text": "Heard: Hello there.", "outcome": "completed"}
    assert home.news("s2s/transcript") == {"call": call.id, "text": "Hello there.", "language": "fr"}
    assert home.news("s2s/timings")["total_ms"] >= 0
    call.close()
    home.sees("s2s/state", "idle")
    assert list(dict.fromkeys(home.on("s2s/state"))) == [
        "idle",
        "listening",
        "hearing",
        "thinking",
        "speaking",
    ]
    home.listen()
    home.sees("s2s/status", "online")
    home.send("done", "yes")
    home.sees("done", "yes")
    assert {m.topic for m in home.messages if m.topic.startswith("s2s/")} == {
        "s2s/status",
        "s2s/state",
        "s2s/muted",
    }


def test_home_assistant_can_use_every_entity_that_is_announced(home):
    assistant = home.online(prefix="voice/küche")
    home.listen()  # as Home Assistant, started later
    wait_until(lambda: sum(m.topic.startswith("homeassistant/") for m in home.messages) == 8)
    found = {m.topic: json.loads(m.payload) for m in home.messages if m.topic.startswith("homeassistant/")}
    assert all(re.fullmatch(r"homeassistant/\w+(/[\w-]+){2}/config", topic, re.ASCII) for topic in found)
    assert len({entity["unique_id"] for entity in found.values()}) == 8
    assert len({json.dumps(entity["device"]) for entity in found.values()}) == 1
    entities = {entity["name"]: entity for entity in found.values()}
    home.sees(entities["State"]["availability_topic"], "online")
    call = assistant.call()
    home.sees(entities["State"]["state_topic"], "listening")
    home.send(entities["Ask"]["command_topic"], "word " * 80)

    def shown(name):
        entity = entities[name]
        return jinja2.Template(entity["value_template"]).render(
            value_json=home.news(entity["state_topic"], 1, call)
        )

    assert shown("Reply") == f"Heard: {'word ' * 80}"[:255]
    assert shown("Delay").isdigit()
    assert set(home.on(entities["State"]["state_topic"])) <= set(entities["State"]["options"])
    home.send(entities["Mute"]["command_topic"], "ON")
    home.sees(entities["Mute"]["state_topic"], "ON")
    home.send("homeassistant/status", "online")
    wait_until(lambda: all(len(home.on(topic)) == 2 for topic in found))


def test_say_is_spoken_as_it_is_on_every_call_and_interrupt_stops_it(home):
    assistant, opened, started = home.online(), [], []
    assistant.on_event(lambda call, event: isinstance(event, events.CallStarted) and opened.append(call))
    assistant.on_event(lambda call, event: isinstance(event, events.ReplyStarted) and started.append(call))
    one, two = assistant.call(), assistant.call()
    wait_until(lambda: len(opened) == 2)  # the bridge, an earlier listener, has been told
    words = '{"text": "Le dîner est prêt"}'
    home.send("s2s/say", words)
    assert home.news("s2s/reply", 1, one) == {"call": one.id, "text": words, "outcome": "completed"}
    wait_until(lambda: two.speaker.read(2400).any())
    two.speaker.read(12_000)
    home.send("s2s/interrupt")
    cut = home.news("s2s/reply", 2)
    assert (cut["call"], cut["outcome"], set(started)) == (two.id, "cancelled", {one, two})
    assert not two.speaker.read(2400).any()
    assert not home.on("s2s/error")


def test_ask_is_answered_aloud_or_with_no_call_in_writing(home):
    assistant = home.online()
    home.send("s2s/ask", "Anyone?")
    assert home.news("s2s/reply")["text"] == "Heard: Anyone?"
    wait_until(lambda: not assistant.calls)
    home.sees("s2s/state", "idle")
    call = dial(home, assistant)
    home.send("s2s/ask", "The time?")
    wait_until(lambda: call.speaker.read(2400).any())
    assert home.news("s2s/reply", 2, call)["text"] == "Heard: The time?"


def test_mute_deafens_present_and_later_calls(home):
    assistant = home.online()
    calls = [dial(home, assistant)]
    home.send("s2s/mute", "ON")
    home.sees("s2s/muted", "ON")
    calls.append(assistant.call())
    wait_until(lambda: all(call.muted for call in calls))
    for call in calls:
        speak(call, level=0.4)
        wait_until(call.settled)
    home.send("s2s/mute", "false")
    wait_until(lambda: not calls[1].muted)
    speak(calls[1])
    assert home.news("s2s/transcript")["text"] == "Hello there."
    home.sees("s2s/muted", "OFF")


def test_asleep_it_publishes_no_words(home):
    call = dial(home, home.online({"wake_phrase": "hey jarvis"}), "asleep")
    speak(call)
    speak(call, level=0.9)
    assert home.news("s2s/reply", 1, call)["text"] == "Yes?"
    home.sees("s2s/state", "listening")
    assert not any(b"Hello" in message.payload for message in home.messages)


def test_it_speaks_when_told_behind_a_wake_word_and_stays_asleep(home):
    call = dial(home, home.online(wake=LevelWake), "asleep")
    speak(call)
    home.send("s2s/say", "Dinner is ready.")
    assert home.news("s2s/reply", 1, call) == {
        "call": call.id,
        "text": "Dinner is ready.",
        "outcome": "completed",
    }
    home.sees("s2s/state", "asleep")
    home.send("s2s/ask", "Is it hot?")
    assert home.news("s2s/reply", 2, call)["text"] == "Heard: Is it hot?"
    wait_until(lambda: call.dormant)
    assert not any(b"Hello" in message.payload for message in home.messages)


def test_retained_commands_are_ignored(home):
    home.broker.start()
    home.listen()
    for command, payload in [("ask", "Stale?"), ("say", "Stale.")]:
        home.send(f"s2s/{command}", payload, retain=True)
    home.assistant()
    home.sees("s2s/status", "online")
    home.send("s2s/ask", "", retain=True)  # clearing it asks nothing either
    home.send("s2s/ask", "Fresh?")
    assert home.news("s2s/reply")["text"] == "Heard: Fresh?"
    assert (home.on("s2s/muted"), home.on("s2s/error")) == (["OFF"], [])


def test_a_bad_command_is_explained_and_the_next_one_works(home):
    home.online()
    bad = [("mute", "maybe", "ON or OFF"), ("say", "a" * 5000, "longer than"), ("say", "Hi", "no call")]
    for count, (command, payload, reason) in enumerate([*bad, ("ask", b"\x81\x8d", "not text")], 1):
        home.send(f"s2s/{command}", payload)
        assert reason in home.news("s2s/error", count)["message"]
    home.send("s2s/ask", "Well?")
    assert home.news("s2s/reply")["text"] == "Heard: Well?"


def test_a_burst_of_asks_starts_few_replies_and_the_sender_is_told(home, monkeypatch):
    monkeypatch.setattr(bridge, "MAX_PER_SECOND", 1e-9)
    seen = []
    call = home.online().call(seen.append)
    home.sees("s2s/state", "listening")
    for _ in range(40):
        home.client.publish("s2s/ask", "Well?")
    home.send("s2s/mute", "ON")  # which is never dropped
    home.sees("s2s/muted", "ON")
    wait_until(lambda: len([event for event in seen if isinstance(event, events.ReplyStarted)]) == 10)
    call.close()
    call.join()
    assert len([event for event in seen if isinstance(event, events.ReplyStarted)]) == 10
    assert len(home.on("s2s/error")) == 10
    assert "s2s/ask: dropped" in home.news("s2s/error")["message"]


def test_a_say_that_a_call_refuses_is_reported_to_the_sender(home):
    call = home.online().call(lambda event: None)
    home.sees("s2s/state", "listening")
    for _ in range(17):  # nobody plays the first, so the rest wait
        call.say("Hello.")
    home.send("s2s/say", "One more.")
    error = home.news("s2s/error")
    assert (error["call"], error["message"]) == (
        call.id,
        "s2s/say: 16 things are waiting to be said already.",
    )


def test_a_tool_publishes_to_its_topic_and_no_other(home):
    assistant = home.online(tools=TOOLS)
    refused = ['light {"value": "explode"}', "light nonsense", 'heat {"value": 26}', 'heat {"value": "nan"}']
    assert all("Error" in answer for answer in assistant.chat(refused))
    asked = [
        'light {"value": "on", "topic": "home/door"}',
        "blind {}",
        'heat {"value": 19.0}',
        'note {"value": "a/#"}',
    ]
    assert all("Sent" in answer for answer in assistant.chat(asked))
    home.sees("home/note", "a/#")
    sent = [(m.topic, m.payload) for m in home.messages if not m.topic.startswith(("s2s/", "homeassistant/"))]
    assert sent[:-1] == [
        ("home/light/set", b"ON"),
        ("home/blind", b'{"position": 100}'),
        ("home/heat", b"19"),
    ]
    assert home.llm.tools["light"].parameters["properties"] == {
        "value": {"type": "string", "enum": ["ON", "OFF"]}
    }
    home.listen()
    home.sees("home/heat", "19")
    assert not home.on("home/light/set")


def test_a_sentence_publishes_with_no_help_from_the_llm(home):
    sentences = {"turn {value} the light": "light", "heat to {value} degrees": "heat"}
    assistant = home.online(tools=TOOLS, sentences=sentences)
    answers = assistant.chat(["Heat to ninety degrees.", "Please turn off the light."])
    assert list(answers) == ["Value must be a number from 5 to 25.", "Done."]
    home.sees("home/light/set", "OFF")
    assert not home.on("home/heat")


def test_talk_goes_on_without_the_broker_and_all_is_back_after_its_restart(home, caplog):
    assistant, seen = home.assistant(tools=TOOLS), []  # the broker is not up yet
    call = assistant.call(seen.append)
    for restarts in range(2):
        wait_until(lambda: "Talk goes on" in caplog.text)
        seen.clear()
        speak(call)
        wait_until(
            lambda: call.speaker.read(2400) is None or any(isinstance(e, events.ReplyEnded) for e in seen)
        )
        assert "nothing was sent" in next(assistant.chat('light {"value": "ON"}'))
        home.broker.start()
        home.listen()
        home.sees("s2s/status", "online")
        home.sees("s2s/state", "listening")
        wait_until(lambda: home.on("homeassistant/switch/s2s/mute/config"))
        home.send("s2s/say", f"Back {restarts}.")
        assert home.news("s2s/reply", 1, call)["text"] == f"Back {restarts}."
        assert not home.on("home/light/set")
        caplog.clear()
        home.broker.stop()


def test_closing_says_offline_and_leaves_no_thread(home):
    assistant = home.online()
    home.send("s2s/status", "offline", retain=True)  # the late will of the process before
    wait_until(lambda: home.on("s2s/status") == ["online", "offline", "online"])
    assistant.close()
    home.sees("s2s/status", "offline")
    wait_until(lambda: not any(thread.name == "s2s-mqtt" for thread in threading.enumerate()))


def test_a_server_that_is_killed_leaves_its_will(home):
    home.broker.start()
    home.listen()
    sets = [f"--set={override}" for override in fake_overrides(f"mqtt.port={home.broker.port}")]
    with subprocess.Popen([sys.executable, "-m", "s2s_pipelines", "serve", "--port=0", *sets]) as server:
        try:
            home.sees("s2s/status", "online")
        finally:
            server.kill()
    home.sees("s2s/status", "offline")
    home.listen()
    home.sees("s2s/status", "offline")


@pytest.fixture
def guarded(home):
    """A listener that wants TLS, a client's certificate and a password. Returns the keys that it takes."""
    folder = home.broker.folder
    for name in ("broker", "client", "stranger"):
        make = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        make += f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "kitchen", "hunter2"], check=True)
    for file in folder.iterdir():
        file.chmod(0o644)
    files = {
        "certfile": "broker.pem",
        "keyfile": "broker.key",
        "cafile": "client.pem",
        "password_file": "users",
    }
    home.broker.start("require_certificate true", *(f"{key} {folder / file}" for key, file in files.items()))
    home.listen()
    keys = {"ca_certificate": "broker.pem", "certificate": "client.pem", "private_key": "client.key"}
    account = {"port": home.broker.guarded_port, "username": "kitchen", "password": "hunter2"}
    return account | {key: str(folder / file) for key, file in keys.items()}


def test_credentials_and_tls_are_used_and_checked(home, guarded, caplog):
    stranger = str(home.broker.folder / "stranger.pem")
    for wrong, reason in [
        ({"password": "hunter3"}, "Not authorized"),
        ({"ca_certificate": stranger}, "certificate verify failed"),
        ({"host": "localhost"}, "mismatch"),
    ]:
        with home.assistant(**guarded | wrong):
            wait_until(lambda reason=reason: reason in caplog.text)
    with pytest.raises(S2SError, match=r"mqtt\.certificate: cannot load .*stranger\.pem"):
        home.assistant(**guarded | {"certificate": stranger})
    assert not home.on("s2s/status")
    home.assistant(**guarded)
    home.sees("s2s/status", "online")
    home.send("s2s/ask", "Secure?")
    assert home.news("s2s/reply")["text"] == "Heard: Secure?"
    assert "hunter" not in caplog.text


def test_tls_alone_trusts_only_the_systems_authorities(home, guarded, caplog):
    with home.assistant(port=guarded["port"], tls=True):
        wait_until(lambda: "certificate verify failed" in caplog.text)


def test_discovery_can_be_moved_or_turned_off(home):
    home.online(prefix="quiet", discovery=False)
    home.assistant(prefix="moved", discovery_prefix="hub")
    home.sees("moved/status", "online")  # the last thing that it announces
    assert sum(message.topic.startswith("hub/") for message in home.messages) == 8
    assert {message.topic.split("/")[0] for message in home.messages} == {"quiet", "moved", "hub"}
