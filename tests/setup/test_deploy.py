"""The Dockerfile and the systemd units, as far as they can be run with neither Docker nor systemd."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from s2s_pipelines.server.access import require_strong_key
from tests.fakes import fake_overrides
from tests.pipelines.server.browser import namespace
from tests.pipelines.server.clients import ROOT, announced_port, serving, settings

pytestmark = pytest.mark.slow


def instruction(name, holding=""):
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    return next(line.removeprefix(f"{name} ") for line in lines if line.startswith(name) and holding in line)


def image_environment(folder):
    name, _, path = instruction("ENV", "URL").partition("=")
    return {name: path.replace("/tmp", str(folder))}


def health_check(clone):
    return json.loads(instruction("HEALTHCHECK").removeprefix("CMD ").replace("/opt/s2s", str(clone)))


def test_the_health_check_follows_https_and_the_port_and_uses_no_proxy(tmp_path):
    environment = image_environment(tmp_path) | {"XDG_DATA_HOME": str(tmp_path)}

    def healthy():
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            proxy = {"https_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}"}
            command = [sys.executable, *health_check(ROOT)[1:]]
            return subprocess.run(command, env=environment | proxy, capture_output=True).returncode == 0

    assert not healthy()
    with serving("--https", "--port=0", *settings(fake_overrides()), env=environment) as server:
        assert any("Talk at https://" in line for line in server.stderr)
        assert healthy()
    assert not healthy()


@pytest.mark.parametrize("page", ["guides/deploying.md", "guides/browser-calls.md"])
def test_the_recipes_make_a_random_key_and_use_loopback_or_https(need, page):
    need(shutil.which("openssl"), "openssl")
    recipes = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    keys = re.findall(r"S2S_API_KEY=(\$\(.*?\)|\S+)", recipes)
    made = [subprocess.check_output(f"echo {key}", shell=True, text=True).strip() for key in keys * 2]
    assert keys and len(set(made)) == len(made)
    for key in made:
        require_strong_key(key, False, "")
    for line in recipes.splitlines():
        assert "https" in line or not re.search(r"0\.0\.0\.0|-p \d+:", line), line


def test_the_unit_may_load_compiled_kernels_from_its_home():
    unit = dict(re.findall(r"^(\w+)=(.*)", (ROOT / "deploy" / "s2s.service").read_text(), re.MULTILINE))
    assert unit["Environment"] == f"HOME={unit['ExecPaths']}" == f"HOME=/var/lib/{unit['StateDirectory']}"


def test_the_images_files_install_and_its_command_serves_and_stops(need, tmp_path):
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    install = instruction("RUN", "setup").replace("/opt/s2s", str(tmp_path))
    subprocess.run(re.sub(r"UV_\w+=1 ", "", install), shell=True, check=True)  # with a cache, for speed
    environment = os.environ | image_environment(tmp_path) | {"S2S_API_KEY": "a-key-that-is-long-enough"}
    environment["PATH"] = f"{tmp_path}/.venv/bin:{os.environ['PATH']}"
    command = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
    command += settings(fake_overrides())
    check = health_check(tmp_path)
    with namespace() as inside:
        need(inside, "permission to make a network namespace")
        options = {"env": environment | {"no_proxy": "*", "COLUMNS": "500"}, "cwd": tmp_path, "text": True}
        with subprocess.Popen([*inside, *command], stderr=subprocess.PIPE, **options) as server:
            try:
                assert announced_port(server) == int(instruction("EXPOSE"))
                assert subprocess.run([*inside, *check], **options).returncode == 0
            finally:
                server.terminate()
        assert server.returncode == 0
        assert subprocess.run([*inside, *check], capture_output=True, **options).returncode == 1


@pytest.mark.parametrize("name", ["s2s.service", "s2s-talk.service"])
def test_systemd_finds_no_fault_in_a_unit(need, tmp_path, name):
    program = need(shutil.which("systemd-analyze"), "systemd-analyze")
    (tmp_path / name).write_text(re.sub("(/opt|%h)/s2s", str(ROOT), (ROOT / "deploy" / name).read_text()))
    done = subprocess.run([program, "verify", tmp_path / name], capture_output=True, text=True)
    assert done.returncode == 0 and name not in done.stderr, done.stderr
