"""Sound devices that no test machine has, behind a stand-in for sounddevice."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from s2s import S2SError
from s2s.call.rules import Rules
from s2s.transports.local import devices, sound_card, streams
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

    def RawInputStream(self, rate, block, index, channels, dtype, latency, callback):
        def tick():
            callback(np.full(block * channels, self.level, dtype).tobytes(), block, None, self.dropping)

        return self._stream(index, latency, tick)

    def RawOutputStream(self, rate, block, index, channels, dtype, latency, callback):
        def tick():
            out = np.full(block * channels, np.nan, dtype)
            callback(out, block, None, self.dropping)
            self.out = out

        # One thread runs a pair of streams, so that a busy machine cannot stall one without the other.
        pair = [self.streams[-1], speaker := self._stream(index, latency, tick)]

        def run():
            while not speaker.closed.wait(0.0002):
                for stream in pair:
                    if stream.name in {info["name"] for info in self.plugged}:
                        stream.tick()

        speaker.start = threading.Thread(target=run, daemon=True).start
        return speaker

    def _stream(self, index, latency, tick):
        name, closed = self._known[index]["name"], threading.Event()
        self.streams.append(stream := SimpleNamespace(name=name, latency=latency, tick=tick, closed=closed))
        stream.start, stream.close = lambda: None, closed.set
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
    ],
)
def test_a_bad_choice_lists_the_others(plug, names, message):
    plug(BUILT_IN, HEADSET, device("HDMI", (), (2,)), device("Phone", (1,), rates=[8000]))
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
    assert (sd.out == 0.5).all()


def test_ctrl_c_frees_the_devices(plug):
    def interrupt(blocks):
        raise KeyboardInterrupt

    sd = plug(BUILT_IN)
    with pytest.raises(KeyboardInterrupt):
        LocalAudio().run(FakeCall(interrupt))
    assert all(stream.closed.is_set() for stream in sd.streams)


@pytest.mark.parametrize("names", [("headset", "headset"), ("headset", "built"), ("built", "headset")])
def test_a_lost_device_is_found_again_by_name(plug, monkeypatch, caplog, names):
    sd = plug(HEADSET, BUILT_IN)
    audio = LocalAudio(*names)
    route = str(audio.route)
    monkeypatch.setattr(streams, "_STALL_SECONDS", 0.2)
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
    assert str(audio.route) == route
    assert [stream.name for stream in sd.streams] == [stream.name for stream in sd.streams[:2]] * 4


def test_a_device_that_stays_away_is_named_once_and_waited_for(plug, monkeypatch, caplog):
    sd = plug(HEADSET, BUILT_IN)
    audio = LocalAudio("headset")
    monkeypatch.setattr(streams, "_STALL_SECONDS", 0.2)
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


def test_one_dropout_that_is_reported_many_times_counts_once(plug, monkeypatch):
    monkeypatch.setattr(sound_card, "_SAME_DROPOUT", 3600)
    sd = plug(BUILT_IN)
    audio = LocalAudio(echo_cancellation=False)
    sd.dropping = True
    audio.run(FakeCall(lambda blocks: blocks == 30))
    assert {stream.latency for stream in sd.streams} == {sound_card._LATENCIES[0]}


def test_dropouts_grow_the_buffers_up_to_a_limit(plug, monkeypatch):
    monkeypatch.setattr(sound_card, "_SAME_DROPOUT", 0)
    sd = plug(BUILT_IN)
    audio = LocalAudio(echo_cancellation=False)
    sd.streams, sd.dropping = [], True
    audio.run(FakeCall(lambda blocks: blocks == 30))
    assert [stream.latency for stream in sd.streams[::2]] == list(sound_card._LATENCIES)


@pytest.mark.parametrize(("level", "warnings"), [(0.0, 1), (0.001, 0)])
def test_a_dead_microphone_gets_one_warning(plug, monkeypatch, caplog, level, warnings):
    plug(BUILT_IN).level = level
    monkeypatch.setattr(sound_card, "_MUTE_BLOCKS", 5)
    LocalAudio().run(FakeCall(lambda blocks: blocks == 20))
    assert caplog.text.count("Is it muted") == warnings
