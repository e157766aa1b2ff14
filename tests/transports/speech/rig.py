"""A scripted TTS, and a real server on loopback around it."""

import io
import json
import socket
import threading
from contextlib import contextmanager
from difflib import SequenceMatcher

import numpy as np

from s2s import Audio, Handler, Overloaded, SettingError

PATH = "/v1/audio/speech"


def tone(seconds, rate=24_000, pitch=440):
    return (0.3 * np.sin(2 * np.pi * pitch * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


class ScriptedTTS(Handler):
    """A second of 440 Hz for each text, in ten chunks. Some words make it misbehave."""

    model_name = "Acme/Tone"
    voices = ("ryan", "Serena")

    def __init__(self, rate: int = 24_000) -> None:
        self.rate = rate
        self.refuses = set()
        self.jobs, self.texts, self.finished = [], [], []
        self.go = threading.Event()

    def check(self, settings):
        if settings.voice not in (None, *self.voices):
            raise SettingError("voice", f"no voice {settings.voice!r}")
        for key in self.refuses & {*settings.tts_options, settings.style and "style"}:
            raise SettingError(key, "not with this model")

    def process(self, items, job):
        self.jobs.append(job)
        try:
            for item in items:
                self.texts.append(item.text)
                yield item
                yield from self._speak(item.text, job)
                if "last" in item.text:
                    return
        finally:
            self.finished.append(job)

    def _speak(self, text, job):
        if "crash" in text:
            raise RuntimeError("no luck")
        if "busy" in text:
            raise Overloaded("The engine is full.")
        if "stuck" in text:
            self.go.wait(60)
        while "flood" in text and not job.cancelled:
            yield Audio(tone(10, self.rate), self.rate)
        for index, chunk in enumerate([] if "mute" in text else np.split(tone(1, self.rate), 10)):
            while "pause" in text and index == 5 and not (self.go.is_set() or job.cancelled):
                job.sleep(0.005)
            if "break" in text and index == 5:
                raise RuntimeError("no luck")
            yield Audio(chunk, self.rate)


def ask(text="Hello.", **fields):
    return {"input": text, "response_format": "pcm", **fields}


def raw_request(address, text, **fields):
    host, port = address.split(":")
    body = json.dumps(ask(text, **fields)).encode()
    client = socket.create_connection((host, int(port)))
    client.sendall(f"POST {PATH} HTTP/1.1\r\nHost: {address}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
    client.sendall(body)
    return client


def likeness(heard, said):
    """Whisper may mishear a word."""
    return SequenceMatcher(None, heard.lower(), said.lower()).ratio()


@contextmanager
def serving(tts, *overrides):
    """Yields the server's address and its `Models`."""
    from s2s_pipelines.config import load_config
    from s2s_pipelines.server.models import Models
    from s2s_pipelines.server.run import create_server, listen

    models = Models(load_config("cpu", overrides), tts_only=True, tts=tts)
    server = create_server(models, None)
    with listen("127.0.0.1", 0) as port:
        thread = threading.Thread(target=server.run, args=([port],), daemon=True)
        address = f"127.0.0.1:{port.getsockname()[1]}"
        thread.start()
        try:
            yield address, models
        finally:
            server.should_exit = True
            thread.join(10)


def decode(data, format):
    """The samples and their rate, and the codec's name."""
    import av

    if format == "pcm":
        return np.frombuffer(data, "<i2") / 32768, 24_000, "pcm_s16le"
    with av.open(io.BytesIO(data)) as media:
        to_float = av.AudioResampler(format="flt")
        blocks = [block for frame in media.decode(audio=0) for block in to_float.resample(frame)]
        stream = media.streams.audio[0].codec_context
        assert stream.layout.nb_channels == 1
        return (
            np.concatenate([b.to_ndarray()[0] for b in blocks]),
            stream.sample_rate,
            stream.codec.canonical_name,
        )


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
