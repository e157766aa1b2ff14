"""The example programs of a43570b, kept as they were, run on today's code."""

import io
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from s2s import S2SError
from s2s.transports.local.files import read_audio, write_audio
from s2s_pipelines import Assistant
from s2s_pipelines.bench.stages import FixedLLM
from s2s_pipelines.config import presets
from tests.fakes import tone
from tests.pipelines.server.clients import Server, announced_port, typed
from tests.pipelines.tools.rig import stages

RELEASE = Path(__file__).parent / "a43570b"


@pytest.fixture
def run_example(monkeypatch, capsys):
    """Returns the lines that the program printed."""

    def run(name, *arguments, **sections):
        monkeypatch.setattr(presets, "preset", lambda *_: stages(**sections))
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(RELEASE / "examples" / name))["assistant"].close()
        return capsys.readouterr().out.splitlines()

    return run


def test_assistant_uses_its_handler_tool_and_listener(run_example, tmp_path):
    question, reply = tmp_path / "question.wav", tmp_path / "reply.wav"
    write_audio(question, tone(0.2))
    assert run_example("assistant.py", question, reply, llm=FixedLLM("Sorry, no.", 0, 0))[-1] == "Well, no."
    assert read_audio(reply).samples.max() > 0.1
    lines = run_example("assistant.py", question, heard="clock")
    assert lines[0] == "clock" and re.fullmatch(r"\w+day, \d\d:\d\d", lines[-1])


def test_assistant_names_the_upgrade_step_if_the_llm_cannot_call_tools(run_example):
    """As with the cpu preset's. The release only warned, and the LLM then claimed to have used the tool."""
    llm = FixedLLM()
    llm.calls_tools = False
    with pytest.raises(S2SError, match=r"cannot call tools.*Choose one that can.*or remove the tools"):
        run_example("assistant.py", llm=llm)


def test_chat_keeps_its_list(run_example, monkeypatch):
    lines = 'add_to_list {"item": "egg", "count": 6}\nadd_to_list {"item": "egg"}\nread_list\n'
    monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
    assert run_example("chat.py") == ["Done.", "Done.", '{"egg":7}']


def test_censor_replaces_its_words():
    sections = stages(llm=FixedLLM("Sorry, that is unfortunately true.", 0, 0))
    with Assistant(RELEASE / "configs" / "censor.yaml", **sections) as assistant:
        assert list(assistant.chat("Is it?")) == ["beep, that is beep true."]


@pytest.mark.slow
def test_parrot_takes_a_call_on_real_models():
    command = [sys.executable, RELEASE / "examples" / "parrot.py", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        try:
            with Server(announced_port(program)).dial() as client:
                client.send("conversation.item.create", item=typed("Pieces of eight."))
                client.send("response.create")
                said = client.until("response.output_audio_transcript.done")[-1]["transcript"]
            assert said == "You said: Pieces of eight."
            program.send_signal(signal.SIGINT)
            assert "Traceback" not in program.communicate(timeout=30)[1]
            assert program.returncode == 0
        finally:
            program.kill()
