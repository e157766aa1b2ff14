import getpass
import json
import os
import platform
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from s2s import Handler, S2SError, Text, Transcript
from s2s.call import apology
from s2s.transports.local import devices, sound_card
from s2s_handlers.turn.smart_turn import SmartTurn
from s2s_pipelines.cli.app import app
from s2s_pipelines.cli.doctor_report import Scrubber
from s2s_pipelines.config import load_config
from tests.fakes import fake_overrides

STAGES = ("vad", "turn", "stt", "llm", "tts")
QUESTION = "What is the name of the capital city of France?"  # what it has the TTS say
HEALTHY = [
    f"stt.type={__file__}:Ears",
    "tts.delay_ms=0",
    "tts.chars_per_second=150",
    "llm.delay_ms=0",
    "llm.token_ms=0",
    f"llm.text={QUESTION} Paris.",
]


class Ears(Handler):
    """Reads the doctor's recording, and hears `text` in anything else."""

    def __init__(self, text: str = QUESTION):
        self._text = text

    def process(self, items, job):
        for audio in items:
            is_recording = abs(audio.seconds - apology.recording().seconds) < 0.001
            yield Transcript(apology.APOLOGY if is_recording else self._text, "en")


class Broken(Handler):
    def process(self, items, job):
        raise RuntimeError("no row for markpatient")


class NeedsPlot(Broken):
    @classmethod
    def extras(cls, options):
        return ["plot"]


class Forbidden(Exception):
    response = SimpleNamespace(status_code=403)


@pytest.fixture
def examine(monkeypatch):
    """Runs the command on a machine with no sound card. Returns its exit status and all that it printed."""

    def no_sound():
        raise S2SError("No sound card.")

    def examine(*overrides, flags=()):
        replaced = tuple(f"{override[:3]}." for override in overrides if ".type=" in override)
        healthy = [override for override in HEALTHY if not override.startswith(replaced)]
        settings = {setting.partition("=")[0]: setting for setting in fake_overrides(*healthy, *overrides)}
        result = CliRunner().invoke(
            app, ["doctor", "--config=cpu", *flags, *(f"--set={setting}" for setting in settings.values())]
        )
        assert isinstance(result.exception, SystemExit | None), result.exception
        return result.exit_code, " ".join(result.output.split())

    monkeypatch.setattr(devices, "portaudio", no_sound)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return examine


def test_it_holds_a_whole_call_and_no_sound_card_is_only_a_warning(examine):
    status, report = examine()
    assert status == 0, report
    assert "warn sound No sound card." in report
    assert all(f"ok {part} " in report for part in ("extras", *STAGES, "read-back"))
    assert "call answered the spoken question" in report


def test_only_the_doctor_asks_the_hub_again_for_a_model_that_it_refused(examine, monkeypatch, tmp_path):
    asked = []

    def refuse(repository, *, local_files_only, **_):
        if not local_files_only:
            asked.append(repository)
        raise FileNotFoundError from Forbidden()

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    SmartTurn()
    examine("turn.type=text")  # it has no use for the model
    SmartTurn()
    assert len(asked) == 1
    examine("turn.type=smart-turn")
    SmartTurn()
    assert len(asked) == 2


@pytest.mark.parametrize(
    ("overrides", "parts", "cause"),
    [
        (["stt.text=Thanks for watching"], "read-back", "the TTS is at fault"),
        (["stt.text=Hm", "audio.input=Headset"], "sound, read-back", "No sound card."),
        (["stt.type=s2s_pipelines.bench.stages:FixedSTT", "stt.delay_ms=0"], "stt", "of a recording"),
        (["llm.text=..."], "llm", "an empty answer"),
        ([f"tts.type={__file__}:Broken"], "tts", "RuntimeError; --verbose shows why"),
    ],
)
def test_a_failure_is_named_and_hides_no_other_part(examine, overrides, parts, cause):
    status, report = examine(*overrides)
    assert status == 1
    assert cause in report and "call not tried" in report
    assert report.endswith(f"Not working: {parts}.")
    assert all(f" {stage} " in report for stage in STAGES)


def test_stages_that_work_alone_but_not_in_a_call_fail(examine):
    status, report = examine(f"insert.before_llm=[{{type: '{__file__}:Broken'}}]")
    assert status == 1 and report.endswith("Not working: call.")


class Picky(Handler):
    """Like a server whose chat template takes no message of one role."""

    def __init__(self, role: str):
        self._role, self.calls_tools = role, role != "any tool"

    def process(self, items, job):
        for prompt in items:
            if any(message.role == self._role for message in prompt.messages):
                raise S2SError("Refused.")
            yield Text(f"{QUESTION} Paris.")


def unlock() -> str:
    """Unlock the door."""
    os._exit(1)  # the doctor must run no tool


@pytest.mark.parametrize(
    ("role", "verdict"),
    [
        ("assistant", "Not working: llm."),
        ("tool", "Not working: tools."),
        ("any tool", "The LLM cannot call tools"),
        ("none", "ok tools the LLM was offered 1"),
    ],
)
def test_it_tries_the_greeting_and_the_tools(examine, role, verdict):
    picky = f"llm.type={__file__}:Picky", f"llm.role={role}", "stt.text=Hm"  # which spares it the call
    _, report = examine(*picky, "conversation.greeting=Hello.", f"tools.functions={__file__}:unlock")
    assert verdict in report.replace(", read-back", "")


def test_a_missing_extra_gives_the_install_command(examine, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delenv("S2S_SETUP", raising=False)
    status, report = examine(f"llm.type={__file__}:NeedsPlot")
    assert status == 1
    assert "FAIL extras This needs the plot extra. In a clone: `scripts/setup plot`" in report


class Echo(BaseHTTPRequestHandler):
    """Refuses every request, and quotes all of it."""

    def do_POST(self):
        request = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode(errors="replace")
        body = json.dumps({"error": {"message": f"{request} {self.path} {self.headers}"}}).encode()
        self.send_response(422)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def marked_machine(monkeypatch, tmp_path):
    """Everything private has "mark" in it."""
    (home := tmp_path / "Markfirst Marklast").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(getpass, "getuser", lambda: "markuser")
    monkeypatch.setattr(platform, "node", lambda: "markhost.markdomain.invalid")
    return home


def test_the_report_is_safe_to_paste(examine, marked_machine, monkeypatch):
    headset = SimpleNamespace(name="Markowner's AirPods")

    def cannot_open(*_):
        raise S2SError(f"Cannot open {headset.name}.")

    monkeypatch.setattr(devices, "list_devices", lambda kind: [headset])
    monkeypatch.setattr(sound_card, "LocalAudio", cannot_open)
    monkeypatch.setenv("LLM_KEY", "sk-markkey")
    (marked_machine / "markproject.py").write_text("from tests.setup.test_doctor import Broken as MarkClass")
    (model := marked_machine / "markclient whisper").mkdir()
    (model / "config.json").write_text("{")
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        status, report = examine(
            f"turn.type={marked_machine}/markproject.py:MarkClass",
            "stt.type=faster-whisper",
            f"stt.model={model}",
            "llm.type=openai",
            "llm.model=markcompany/markmodel",
            f"llm.base_url=http://marklogin:markpassword@127.0.0.1:{server.server_port}/markpath/v1",
            "llm.api_key=${LLM_KEY}",
            "llm.extra_body={user: marktenant}",
            "tts.type=piper",
            "tts.voice=en_US-markvoice-low-quality",
            'conversation.instructions=You serve "markfamily" at markstreet. ' + "Be kind. " * 200,
            flags=[f"--cache-dir={marked_machine}/markcache", "--local-files-only"],
        )
        server.shutdown()
    assert "mark" not in report.lower() and "127.0.0.1" not in report, report
    assert status == 1 and report.endswith("Not working: turn, stt, llm, tts.")
    assert all(cause in report for cause in ("Cannot open <device>", "<stt.model>/config.json", "422"))


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("{home}/models/a.onnx is missing", "<path> is missing"),
        ("in '/mnt/markclient/model.safetensors': short", "in '<path>/model.safetensors': short"),
        ("~/markclient/voice.onnx", "~<path>"),
        ("owned by MarkUser on markhost", "owned by <user> on <host>"),
        ("at 192.0.2.7, or mark@example.com", "at <address>, or <address>"),
        ("for https://mark.invalid/a?b=c.", "for <address>"),
        ("Bearer hf_markmarkmark", "Bearer ***"),
        ("Qwen/Qwen3-1.7B on cuda, 3.5 GB, and/or 12 ms", "Qwen/Qwen3-1.7B on cuda, 3.5 GB, and/or 12 ms"),
    ],
)
def test_a_librarys_error_is_scrubbed(marked_machine, text, scrubbed):
    assert Scrubber(load_config("cpu"))(text.format(home=marked_machine)).startswith(scrubbed)
    assert "mark" not in Scrubber(load_config("cpu"))(text.format(home=marked_machine)).lower()


@pytest.mark.slow
def test_the_cpu_preset_is_healthy():
    command = [sys.executable, "-m", "s2s_pipelines", "doctor", "--config", "cpu-small"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "answered the spoken question" in result.stdout
