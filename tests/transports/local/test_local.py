"""Sound devices that no test machine has, behind a stand-in for sounddevice."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from s2s import S2SError
from s2s.call.rules import Rules
from s2s.transports.local import devices, sound_card
from s2s.transports.local.sound_card import LocalAudio


class PortAudioError(Exception):
    pass


def device(name, inputs=(), outputs=(), rates=(44_100, 48_000), host=0):
    limits = {"max_input_channels": max(inputs, default=0), "max_output_channels": max(outputs, default=0)}
    return {"name": name, "hostapi": host, "rates": rates, "input": inputs, "output": outputs, **limits}


class FakePortAudio:
    """Like the real one, it sees `plugged` change only when it restarts."""

    PortAudioError = PortAudioError
    _initialized = 1

    def __init__(self, *plugged):
        self.plugged = list(plugged)
        self.default = SimpleNamespace(device={"input": -1, "output": -1}, hostapi=0)
        self.streams = []
        self.level, self.dropping = 0.2, False
        self._initialize()

    def _initialize(self):
        self._known = [{**info, "index": index} for index, info in enumerate(self.plugged)]

    def _terminate(self):
        assert all(stream.closed.is_set() for stream in self.streams)

    def query_devices(self):
        return self._known

    def query_hostapis(self):
        return [{"name": "MME"}, {"name": "WASAPI"}]

    def check_input_settings(self, index, *, channels, dtype, samplerate, kind="input"):
        if channels not in self._known[index][kind] or samplerate not in self._known[index]["rates"]:
            raise PortAudioError("Invalid format")

    def check_output_settings(self, index, **settings):
        self.check_input_settings(index, **settings, kind="output")

    def Stream(self, rate, block, indexes, channels, dtype, latency, callback):
        names = [self._known[index]["name"] for index in indexes]
        stream = SimpleNamespace(names=names, latency=latency, closed=threading.Event())

        def run():
            while not stream.closed.wait(0.0002) and set(names) <= {info["name"] for info in self.plugged}:
                out = np.full((block, channels[1]), np.nan, dtype)
                callback(np.full((block, channels[0]), self.level, dtype), out, block, None, self.dropping)
                stream.out = out

        stream.start, stream.close = threading.Thread(target=run, daemon=True).start, stream.closed.set
        self.streams.append(stream)
        return stream


class FakeCall:
    """It closes when `script`, which is given the number of blocks heard, returns True."""

    rules, dormant = Rules(), False

    def __init__(self, script):
        self.closed, self.heard, self._script = False, [], script
        self.speaker = SimpleNamespace(read=lambda count: np.full(count, 0.5, np.float32))

    def send(self, configure):
        self.rules = Rules(**configure.rules)

    def greet(self):
        pass

    def hear(self, audio):
        self.heard.append(audio)
        self.closed = self._script(len(self.heard))


BUILT_IN = device("Built-in Audio", (1, 2), (1, 2))
HEADSET = device("USB Headset", (1,), (2,))


@pytest.fixture
def plug(monkeypatch):
    def plug(*plugged):
        monkeypatch.setitem(sys.modules, "sounddevice", FakePortAudio(*plugged))
        return sys.modules["sounddevice"]

    monkeypatch.setattr(sound_card, "_FIRST_RETRY_SECONDS", 0.001)
    return plug


@pytest.mark.parametrize(
    ("name", "found"),
    [
        (None, "USB Headset"),
        ("built", "Built-in Audio"),
        ("PRO usb", "USB Headset Pro"),
        ("usb headset", "USB Headset"),
        ("built wasapi", "Built-in Audio, WASAPI"),
    ],
)
def test_part_of_a_name_will_do(plug, name, found):
    sd = plug(BUILT_IN, device("USB Headset Pro", (1,)), HEADSET, {**BUILT_IN, "hostapi": 1})
    sd.default.device["input"] = 2
    assert str(devices.find_device("input", name)) == found


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("hdmi", None), 'no microphone is called "hdmi". There are:\n  Built-in Audio\n  USB Headset\n'),
        ((None, "d"), "audio.output: .* more than one speaker:\n  Built-in Audio\n  USB Headset\n  HDMI$"),
        (("phone", "hdmi"), '(?s)"Phone" and speaker "HDMI" share no sample rate.*USB Headset'),
        (("studio", "hdmi"), "from the same sound system"),
    ],
)
def test_a_bad_choice_lists_the_others(plug, names, message):
    odd = [device("Phone", (1,), rates=[8000]), device("Studio", (2,), host=1)]
    plug(BUILT_IN, HEADSET, device("HDMI", (), (2,)), *odd)
    with pytest.raises(S2SError, match=message):
        LocalAudio(*names)


def test_no_device_is_explained(plug):
    plug(device("HDMI", (), (2,)))
    with pytest.raises(S2SError, match=r"No microphone was found.*s2s serve"):
        LocalAudio()


def test_no_portaudio_gives_the_install_command(monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with pytest.raises(S2SError, match="apt install libportaudio2"):
        LocalAudio()


@pytest.mark.parametrize(("rates", "channels"), [([44_100], 2), ([16_000, 48_000], 1), ([96_000], 8)])
def test_a_device_with_one_format_gets_it(plug, rates, channels):
    sd = plug(device("Fussy", (channels,), (channels,), rates))
    audio, call = LocalAudio(echo_cancellation=False), FakeCall(lambda blocks: blocks == 3)
    audio.run(call)
    assert audio.rate == call.heard[0].rate == max(rates)
    assert call.heard[0].samples == pytest.approx([0.2] * (audio.rate // 100))
    assert (sd.streams[-1].out == 0.5).all()


def test_ctrl_c_frees_the_devices(plug):
    def interrupt(blocks):
        raise KeyboardInterrupt

    sd = plug(BUILT_IN)
    with pytest.raises(KeyboardInterrupt):
        LocalAudio().run(FakeCall(interrupt))
    assert all(stream.closed.is_set() for stream in sd.streams)


def test_a_lost_device_is_found_again_by_name(plug, monkeypatch, caplog):
    sd = plug(HEADSET, BUILT_IN)
    audio = LocalAudio("headset", "headset")
    monkeypatch.setattr(sound_card, "_STALL_SECONDS", 0.2)
    rescan, returns = devices.rescan, [[BUILT_IN], [BUILT_IN]]

    def rescan_until_back():
        sd.plugged = returns.pop() if returns else [BUILT_IN, HEADSET]
        rescan()

    def script(blocks):
        if blocks == 1:
            sd.plugged = [BUILT_IN]
        return "Sound is back" in caplog.text

    monkeypatch.setattr(devices, "rescan", rescan_until_back)
    audio.run(FakeCall(script))
    assert audio.route.microphone.index == 1
    assert {name for stream in sd.streams for name in stream.names} == {"USB Headset"}


def test_a_device_that_stays_away_is_named_once_and_waited_for(plug, monkeypatch, caplog):
    sd = plug(HEADSET, BUILT_IN)
    audio = LocalAudio("headset")
    monkeypatch.setattr(sound_card, "_STALL_SECONDS", 0.2)
    monkeypatch.setattr(sound_card, "_MAX_RETRY_SECONDS", 0.002)
    sd.plugged = [BUILT_IN]
    call, tries = FakeCall(lambda blocks: True), []

    def interrupt():
        tries.append(None)
        sd.plugged = [BUILT_IN, HEADSET] if len(tries) >= 50 else [BUILT_IN]

    call.interrupt = interrupt
    audio.run(call)
    assert caplog.text.count('no microphone is called "headset"') == 1
    assert call.heard


def test_a_dormant_call_is_spared_a_steady_room_and_loses_nothing_when_it_stirs(plug):
    plug(BUILT_IN)
    call, steps = FakeCall(lambda blocks: blocks >= 100), []
    call.dormant = True

    def greet():  # once for each step
        steps.append(len(call.heard))
        call.dormant = len(steps) <= 10

    call.greet = greet
    LocalAudio(echo_cancellation=False).run(call)
    assert steps[:12] == [0] * 11 + [71]  # 0.7 s from before, and the newest block


def test_dropouts_grow_the_buffers_up_to_a_limit(plug):
    sd = plug(BUILT_IN)
    audio = LocalAudio(echo_cancellation=False)
    sd.streams, sd.dropping = [], True
    audio.run(FakeCall(lambda blocks: blocks == 30))
    assert [stream.latency for stream in sd.streams] == list(sound_card._LATENCIES)


@pytest.mark.parametrize(("level", "warnings"), [(0.0, 1), (0.001, 0)])
def test_a_dead_microphone_gets_one_warning(plug, monkeypatch, caplog, level, warnings):
    plug(BUILT_IN).level = level
    monkeypatch.setattr(sound_card, "_MUTE_BLOCKS", 5)
    LocalAudio().run(FakeCall(lambda blocks: blocks == 20))
    assert caplog.text.count("Is it muted") == warnings
