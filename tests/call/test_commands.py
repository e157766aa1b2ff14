"""Commands, and the changes to a call's settings."""

import threading
from dataclasses import dataclass, replace

from s2s import Settings, events
from s2s.call import commands
from tests.waiting import wait_until


def test_a_new_command_is_one_class(caller):
    @dataclass(frozen=True)
    class Repeat(commands.Command):
        message_id: str

        def run(self, conductor, request_id):
            text = conductor.conversation.history.get(self.message_id).message.text
            commands.Say(text).run(conductor, request_id)

    user, request = caller(), object()
    user.call.add("user", "Say this.")
    user.call.send(Repeat("nothing"), request)
    user.call.send(Repeat(user.wait(events.MessageAdded).message_id))
    assert user.wait(events.ReplyEnded, playing=True).text == "Say this."
    assert [(fault.code, fault.request_id) for fault in user.all(events.Fault)] == [("unknown_id", request)]


def test_changes_from_two_senders_add_up_and_read_back_at_once(caller):
    @dataclass(frozen=True)
    class Block(commands.Command):
        def run(self, conductor, request_id):
            assert gate.wait(30)

    user, gate = caller(), threading.Event()
    call = user.call
    call.send(Block())
    call.configure(replace(call.settings, instructions="Be brief.", max_tokens=5))
    assert call.send(commands.Configure({"max_tokens": 9}, {"interrupt": False}))
    assert not call.send(commands.Configure({"instructions": "Refused.", "speed": 99}))
    expected = Settings(instructions="Be brief.", max_tokens=9)
    assert (call.settings, call.rules.interrupt) == (expected, False)
    call.ask("Hello")
    gate.set()
    wait_until(lambda: user.llm.settings)
    assert user.llm.settings[0] == call.settings == expected
    assert [fault.code for fault in user.all(events.Fault)] == ["bad_value"]


def test_a_change_made_on_the_calls_own_thread_shows_and_lasts(caller):
    @dataclass(frozen=True)
    class HandOff(commands.Command):
        def run(self, conductor, request_id):
            conductor.configure(conductor.config.changed({"instructions": "Billing."}, {}))

    call = caller().call
    call.configure(Settings(instructions="Reception."))
    call.send(HandOff())
    call.send(commands.Configure({"max_tokens": 9}))
    wait_until(call.settled)
    assert call.settings == Settings(instructions="Billing.", max_tokens=9)
