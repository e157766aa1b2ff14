"""Models that share an engine, and an engine that dies."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest

from s2s_handlers._engine import EngineError, client
from s2s_handlers._engine.messages import Ready, Submit
from s2s_handlers._engine.runner import Runner
from s2s_handlers._engine.scheduler import Offer, Stage


@dataclass
class Setup:
    device: str = "test"
    failing_loads: set = field(default_factory=set)  # counted from 1
    log: list = field(default_factory=list)


class Output(NamedTuple):
    stream: int
    value: object
    stop: str = "end"


class Calling(Runner):
    """A request is a function, which its step calls."""

    def __init__(self, log):
        self.waiting, self.log = [], log

    def take(self, command):
        if isinstance(command, Submit):
            self.waiting.append(command)

    def offer(self, now):
        return Offer(now, Stage.LLM, self.step) if self.waiting else None

    def step(self):
        command = self.waiting.pop(0)
        return [Output(command.stream, command.request())]

    def shrink(self):
        self.log.append("shrink")

    def grow(self):
        self.log.append("grow")


def open_runner(setup, frugal):
    setup.log.append("load")
    if setup.log.count("load") in setup.failing_loads:
        raise MemoryError("no room")
    return Calling(setup.log), Ready("a test", False, 4, 100)


class Model(client.Client):
    name, opener = "The model", f"{__name__}:open_runner"

    def __init__(self, setup):
        super().__init__(setup, process=False)

    def ask(self, function):
        (output,) = self.start(client.QueuedStream(self), function)
        return output.value


def test_models_of_one_device_share_a_thread_and_divide_its_memory_at_each_load():
    first, second = Model(setup := Setup()), Model(Setup())
    thread = first.ask(threading.current_thread)
    assert second.ask(threading.current_thread) is thread
    assert setup.log == ["load", "grow", "shrink", "grow"]
    first.close()
    assert second.ask(lambda: 7) == 7
    second.close()
    assert not thread.is_alive()


def test_a_model_that_cannot_load_leaves_the_others_running():
    first = Model(Setup())
    with pytest.raises(EngineError, match="no room"):
        Model(Setup(failing_loads={1}))
    assert first.ask(lambda: 7) == 7
    first.close()


def test_a_restart_that_fails_is_tried_again_until_every_model_is_back(monkeypatch, caplog):
    monkeypatch.setattr(client, "RESTART_DELAYS", (0, 0.001, 0.002))
    first, second = Model(Setup()), Model(setup := Setup(failing_loads={2, 3, 4}))
    with pytest.raises(EngineError, match="starting again after a fault: division by zero"):
        first.ask(lambda: 1 / 0)
    while not first.running:
        threading.Event().wait(0.005)
    assert (first.ask(lambda: 1), second.ask(lambda: 2), setup.log.count("load")) == (1, 2, 5)
    delays = [record.args[0] for record in caplog.records if "start again" in record.msg]
    assert delays == [0, 0.001, 0.002, 0.002]
    first.close()
    second.close()
