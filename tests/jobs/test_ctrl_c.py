"""Ctrl-C ends `s2s talk` whatever it is doing, even where that would never end by itself."""

import signal
import subprocess
import sys

import pytest

from s2s.transports.local.files import write_audio
from tests.fakes import fake_overrides, tone

pytestmark = pytest.mark.slow

DEAF = """
import ctypes, sys
from s2s import Handler

def never_return(library=ctypes.CDLL):
    print("stuck", file=sys.stderr, flush=True)
    mutex = ctypes.create_string_buffer(128)
    for _ in range(2):  # a deadlock in native code, which no signal ends
        library(None).pthread_mutex_lock(mutex)

class Working(Handler):
    def process(self, items, job):
        for _ in items:
            yield never_return()

class Loading(Working):
    def __init__(self):
        never_return(ctypes.PyDLL)  # holding the interpreter's lock, as an import does

class Closing(Working):
    def close(self):
        never_return()
"""


@pytest.mark.parametrize("state", ["stt:Loading", "stt:Working", "llm:Working", "tts:Working", "tts:Closing"])
def test_it_exits_with_no_traceback(tmp_path, state):
    stage, name = state.split(":")
    (tmp_path / "deaf.py").write_text(DEAF)
    write_audio(tmp_path / "in.wav", tone(0.2))
    overrides = fake_overrides(f"{stage}.type={tmp_path}/deaf.py:{name}", f"{stage}.deadline=3600")
    command = [sys.executable, "-m", "s2s_pipelines", "talk", "--input", tmp_path / "in.wav"]
    with subprocess.Popen(
        command + [f"--set={o}" for o in overrides], stderr=subprocess.PIPE, text=True
    ) as talk:
        try:
            assert "stuck\n" in talk.stderr
            talk.send_signal(signal.SIGINT)
            assert "Traceback" not in talk.communicate(timeout=30)[1]
            assert talk.returncode == (
                -signal.SIGINT if name == "Loading" else 130
            )  # a shell shows both as 130
        finally:
            talk.kill()
