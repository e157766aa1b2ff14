"""Each way to install s2s, for real: a new environment, the base install and the cpu-small models."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

from s2s import Audio
from s2s.transports.local.files import read_audio, write_audio
from tests.built_in import synthesize, transcribe

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).resolve().parents[2]
PAGE = "s2s_pipelines/server/page"
NO_NETWORK = ["unshare", "--map-root-user", "--net"]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def words(text):
    return re.findall("[a-z]+", text.lower())


@pytest.fixture(scope="module")
def uv(need):
    return need(os.environ.get("UV") or shutil.which("uv"), "uv, which scripts/test provides")


@pytest.fixture(scope="module")
def repository(tmp_path_factory, need):
    """The working tree as it is now, committed to a repository of its own."""
    need(shutil.which("git") and (ROOT / ".git").exists(), "git and a clone")
    copy = tmp_path_factory.mktemp("source") / "s2s"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--message", "Test"]):
        run(*git, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def question(tmp_path_factory, steady_voice):
    path = tmp_path_factory.mktemp("audio") / "question.mp3"
    write_audio(path, synthesize("What is the capital of France?", voice=steady_voice()))
    return path


@pytest.fixture(scope="module")
def check_file_call(question, tmp_path_factory, steady_voice):
    # The same words in the same sound every time, so that Whisper's verdict is the same too.
    steady = [f"--set=tts.voice={steady_voice()}", "--set=llm.temperature=0"]

    def check(*s2s):
        folder = tmp_path_factory.mktemp("elsewhere")
        talk = ["talk", "--config", "cpu-small", "--input", question, "--output", "reply.wav", "--json"]
        asked, answered = map(json.loads, run(*s2s, *talk, *steady, cwd=folder).splitlines())
        assert (asked["role"], answered["role"], answered["outcome"]) == ("user", "assistant", "completed")
        assert "france" in words(asked["text"])
        assert "paris" in words(answered["text"])
        reply = read_audio(folder / "reply.wav")
        assert "paris" in words(transcribe(Audio(np.trim_zeros(reply.samples), reply.rate)))

    return check


def assert_base_only(environment):
    installed = {path.name for path in environment.glob("lib/*/site-packages/*")}
    assert "onnxruntime" in installed
    assert not installed & {"torch", "transformers", "mlx", "pytest"}


@pytest.fixture(scope="module")
def wheel(uv, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(uv, "build", "--python", sys.executable, "--out-dir", folder, repository)  # by way of the sdist
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(uv, wheel, tmp_path_factory):
    environment = tmp_path_factory.mktemp("wheel") / "venv"
    run(uv, "venv", "--python", sys.executable, environment)
    run(uv, "pip", "install", "--python", environment, wheel, cwd=environment)
    yield environment
    shutil.rmtree(environment)


def test_the_wheel_holds_the_page_and_no_stray_names(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    page = {f"{PAGE}/{path.name}" for path in (ROOT / "pipelines" / PAGE).iterdir() if path.is_file()}
    assert f"{PAGE}/index.html" in page
    assert page <= names
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {
        "s2s",
        "s2s_handlers",
        "s2s_pipelines",
    }


def test_a_wheel_runs_the_file_call(from_wheel, check_file_call):
    assert_base_only(from_wheel)
    check_file_call(from_wheel / "bin/s2s")


def test_pip_install_from_git_runs_the_file_call(repository, check_file_call, tmp_path):
    environment = tmp_path / "venv"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", "--no-compile", f"git+{repository.as_uri()}", cwd=tmp_path)
    assert_base_only(environment)
    check_file_call(environment / "bin/s2s")
    shutil.rmtree(environment)


def test_scripts_run_sets_up_a_clone_and_then_needs_no_network(repository, check_file_call, tmp_path, need):
    isolates = shutil.which("unshare") and subprocess.run([*NO_NETWORK, "true"]).returncode == 0
    need(isolates, "network namespaces")
    clone = tmp_path / "my clone"
    run("git", "clone", repository, clone)
    run(clone / "scripts/run", "doctor", "--config", "cpu-small", cwd=tmp_path)  # this fills the model cache
    assert_base_only(clone / ".venv")
    check_file_call(*NO_NETWORK, clone / "scripts/run")
    say = ["say", "--config", "cpu-small", "Hello.", "-o", "hello.wav"]  # in the preset's own voice
    run(*NO_NETWORK, clone / "scripts/run", *say, cwd=tmp_path)
    assert read_audio(tmp_path / "hello.wav").samples.max() > 0.1

    run(clone / "scripts/run", "doctor", "--config", "cpu-small", "--set", "vad.type=webrtc", cwd=tmp_path)
    run(clone / ".venv/bin/python", "-c", "import webrtcvad")
    assert not run("git", "status", "--porcelain", cwd=clone)
    shutil.rmtree(clone)


@pytest.mark.parametrize("moment", ["Using the cpu-small preset", "Loaded stt", '"role": "user"'])
def test_ctrl_c_ends_it_quietly_while_loading_and_talking(from_wheel, question, tmp_path, moment):
    command = [
        from_wheel / "bin/s2s",
        "talk",
        "--config=cpu-small",
        f"--input={question}",
        "--output=a.wav",
        "--json",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as talk:
        assert any(moment in line for line in talk.stdout)
        time.sleep(0.3)  # into the import or the model that comes next
        talk.send_signal(signal.SIGINT)
        rest = talk.stdout.read()
    assert talk.returncode in (130, -signal.SIGINT), rest  # a shell shows both as 130
    assert "Traceback" not in rest
    assert "Loaded tts" not in rest or moment == "Loaded stt"
    assert '"completed"' not in rest
