"""The public Python API, and the programs in examples/."""

import io
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from s2s import Handler, S2SError, SettingError, Settings, Text, events
from s2s.transports.local.files import read_audio, write_audio
from s2s_pipelines import Assistant
from s2s_pipelines.bench.stages import FixedLLM
from s2s_pipelines.config import presets
from tests.built_in import synthesize
from tests.fakes import tone
from tests.pipelines.tools.rig import ask, stages
from tests.waiting import wait_until

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples"


class Suffix(Handler):
    def __init__(self, word: str = "please"):
        self.word, self.closed = word, False

    def process(self, items, job):
        for clause in items:
            yield Text(f"{clause.text} {self.word}")

    def close(self):
        self.closed = True


class Broken(Handler):
    def process(self, items, job):
        raise S2SError("out of order")

    def check(self, settings):
        if settings.voice:
            raise SettingError("voice", "it has no voices")


def hello():
    return FixedLLM("Hello", 0, 0)


def test_importing_the_package_imports_nothing_else():
    script = "import sys, s2s_pipelines; print([name for name in sys.modules if name.startswith('s2s')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "['s2s_pipelines']\n"


def test_a_handler_is_an_instance_or_a_class_and_only_its_maker_closes_it():
    mine = Suffix("now")
    insert = {"after_llm": (Suffix, {"type": Suffix, "word": 2}, mine)}
    with Assistant("cpu", **stages(llm=hello(), insert=insert)) as assistant:
        assert ask(assistant, "Hi") == "Hello please 2 now"
    assert [handler.closed for handler in assistant._stages.after_llm] == [True, True, False]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"tool": []}, "Assistant(): tool: unknown key. Did you mean tools?"),
        ({"llm": {"type": Suffix, "wrod": 1}}, "Assistant(): llm.wrod: unknown key. Did you mean word?"),
        (
            {"llm": {"type": Suffix(), "word": 1}},
            "llm.word: this Suffix is an instance, so it takes no options",
        ),
        ({"llm": str}, "llm.type: expected the name of a handler"),
        ({"tools": [lambda: 1]}, "tools.functions.0: <lambda> needs an ASCII name and a docstring"),
    ],
)
def test_a_slip_in_code_is_named_like_one_in_a_file(make, sections, message):
    with pytest.raises(S2SError, match=re.escape(message)):
        make(**sections)


def test_text_from_code_is_never_filled_in(make):
    assert make(conversation={"instructions": "Say ${HOME}."}).settings.instructions == "Say ${HOME}."


def test_a_listener_hears_each_call_from_start_to_end_and_may_hang_up(make):
    assistant, seen = make(llm=hello()), []

    @assistant.on_event
    def listen(call, event):
        seen.append(type(event))
        if isinstance(event, events.MessageAdded) and event.text == "Bye":
            call.close()

    assert list(assistant.chat(["Hi", " ", "Bye", "Still there?"])) == ["Hello"]
    assert (seen[0], seen[-1], seen.count(events.MessageAdded)) == (events.CallStarted, events.CallEnded, 2)


def test_failures_are_raised(make, tmp_path):
    assistant = make(llm=Broken)
    write_audio(tmp_path / "in.wav", tone(0.2))
    with pytest.raises(S2SError, match="llm failed: internal error"):
        ask(assistant, "Hi")
    with pytest.raises(S2SError, match="llm failed: internal error"):
        assistant.talk(tmp_path / "in.wav")
    with pytest.raises(S2SError, match="overwrite the input"):
        assistant.talk(tmp_path / "in.wav", f"{tmp_path}/./in.wav")
    with pytest.raises(SettingError, match="no voices"):
        assistant.call(settings=Settings(voice="ann"))


def test_closing_hangs_up(make):
    assistant = make()
    call = assistant.call()
    assistant.close()
    wait_until(lambda: call.closed and not assistant.calls)
    with pytest.raises(S2SError, match="closed"):
        assistant.call()


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs one here, with a preset of fake stages."""

    def run(name, *arguments, **sections):
        monkeypatch.setattr(presets, "preset", lambda *_: stages(**sections))
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name))["assistant"].close()
        return capsys.readouterr().out.splitlines()

    return run


@pytest.mark.slow
def test_the_first_example_uses_its_handler_and_its_listener(example, tmp_path):
    write_audio(tmp_path / "in.wav", tone(0.2))
    lines = example(
        "assistant.py", tmp_path / "in.wav", tmp_path / "out.wav", llm=FixedLLM("Sorry, no.", 0, 0)
    )
    assert lines == ["tools", "Well, no."] and read_audio(tmp_path / "out.wav").samples.max() > 0.1


def test_the_chat_example_keeps_its_list(example, monkeypatch):
    typed = 'add_to_list {"item": "egg", "count": 6}\nadd_to_list {"item": "egg"}\nread_list\n'
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    assert example("chat.py") == ["Done.", "Done.", '{"egg":7}']


@pytest.mark.slow
def test_the_first_example_answers_speech_on_real_models_and_exits_cleanly(tmp_path, steady_voice):
    write_audio(tmp_path / "in.wav", synthesize("What is the capital of France?", voice=steady_voice()))
    command = [sys.executable, EXAMPLES / "assistant.py", tmp_path / "in.wav", tmp_path / "out.wav"]
    heard, *_, said = subprocess.check_output(command, text=True).splitlines()
    assert "France" in heard and said
    assert read_audio(tmp_path / "out.wav").samples.max() > 0.1


@pytest.mark.slow
def test_the_served_example_takes_a_call():
    from tests.pipelines.server.clients import Server, announced_port, typed

    command = [sys.executable, EXAMPLES / "parrot.py", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as program:
        try:
            port = announced_port(program)
            with Server(port).dial() as client:
                client.send("conversation.item.create", item=typed("Pieces of eight."))
                client.send("response.create")
                said = client.until("response.output_audio_transcript.done")[-1]["transcript"]
            assert said == "You said: Pieces of eight."
            assert (
                "s2s_calls_total 1.0" in httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
            )
            program.send_signal(signal.SIGINT)
            assert "Traceback" not in program.communicate(timeout=30)[1]
            assert program.returncode == 0
        finally:
            program.kill()
