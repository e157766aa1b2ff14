"""Revisions, and files that are damaged, against a hub on loopback."""

import hashlib
import json
import os
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants
from typer.testing import CliRunner

from s2s import S2SError
from s2s.call import apology
from s2s_handlers._shared.hub import PINNED, asking_again, converted, fetch

OLD, NEW = "a" * 40, "b" * 40
WEIGHTS = safetensors.numpy.save({"weight": np.arange(1000.0)})
COMMITS = {
    commit: {"config.json": json.dumps({"commit": commit}).encode(), "model.safetensors": WEIGHTS}
    for commit in (OLD, NEW)
}


class Hub(BaseHTTPRequestHandler):
    """It has one model, whose `main` is NEW and whose tag `v1` is OLD."""

    def do_HEAD(self):
        path = self.path.partition("?")[0]
        self.server.requests.append(path)
        commit = OLD if OLD in path or path.endswith("/v1") else NEW
        files = COMMITS[commit]
        listing = [{"type": "file", "path": n, "size": len(b), "oid": tag(b)} for n, b in files.items()]
        about = listing if "/tree/" in path else {"id": "owner/model", "sha": commit}
        body = files.get(path.rpartition("/")[2]) or json.dumps(about).encode()
        self.send_response(self.server.status)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": commit, "ETag": tag(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def tag(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        template = constants.ENDPOINT + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield server
        server.shutdown()


def commit_of(name):
    return json.loads((fetch(name, ["*"]) / "config.json").read_bytes())["commit"]


def test_a_name_may_carry_a_revision_and_then_needs_no_network(hub, monkeypatch):
    monkeypatch.setitem(PINNED, "owner/pinned", OLD)
    names = {"model": NEW, f"model@{OLD}": OLD, "model@v1": OLD, "pinned": OLD, "pinned@main": NEW}
    assert {name: commit_of(f"owner/{name}") for name in names} == names
    hub.requests.clear()
    assert {name: commit_of(f"owner/{name}") for name in names} == names
    assert not hub.requests


@pytest.mark.parametrize("name", ["owner/model@", "owner/model@../../x", "owner/model@a b"])
def test_a_malformed_revision_is_refused(name):
    with pytest.raises(S2SError, match="neither a folder"):
        fetch(name, ["*"])


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("listing", [True, False], ids=["downloaded", "filled by another program"])
def test_a_truncated_download_is_mended(name, listing):
    file = fetch("owner/model", ["*"]) / name
    os.truncate(file, 10)
    if not listing:
        (file.parents[2] / "trees" / f"{NEW}.json").unlink()
    assert (fetch("owner/model", ["*"]) / name).read_bytes() == COMMITS[NEW][name]


def test_with_downloads_off_a_truncated_file_is_named_and_kept(hub, monkeypatch):
    file = fetch("owner/model", ["*"]) / "model.safetensors"
    os.truncate(file, 100)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.requests.clear()
    with pytest.raises(S2SError, match="is truncated, and downloads are off") as error:
        fetch("owner/model", ["*"])
    assert str(file) in str(error.value) and file.exists() and not hub.requests


def test_truncated_weights_in_a_users_folder_are_named(tmp_path):
    (file := tmp_path / "model.safetensors").write_bytes(WEIGHTS[:-1])
    with pytest.raises(S2SError) as error:
        fetch(tmp_path, ["*.safetensors"])
    assert str(file) in str(error.value)


@pytest.mark.parametrize("name", ["model.bin", "s2s-sizes.json"])
@pytest.mark.parametrize("damage", [lambda file: os.truncate(file, 3), os.unlink], ids=["truncated", "gone"])
def test_a_damaged_conversion_is_made_again_once(name, damage):
    runs = []

    def convert(folder):
        runs.append((folder / "model.bin").write_text("weights"))

    damage(converted([], "test", convert) / name)
    for _ in range(2):
        assert (converted([], "test", convert) / "model.bin").read_text() == "weights"
    assert len(runs) == 2


@pytest.mark.parametrize(("status", "asked_again"), [(403, False), (404, False), (400, True)])
def test_a_hub_that_refuses_an_optional_model_is_not_asked_at_every_start(hub, status, asked_again):
    hub.status = status
    for _ in range(2):
        hub.requests.clear()
        with pytest.raises(S2SError):
            fetch("owner/model", ["*"], optional=True)
    assert bool(hub.requests) == asked_again


def asks(hub):
    hub.requests.clear()
    with suppress(S2SError):
        fetch("owner/model", ["*"], optional=True)
    return bool(hub.requests)


@pytest.mark.parametrize(("status", "still_refused"), [(403, True), (400, True), (200, False)])
def test_a_refusal_stands_until_the_hub_gives_the_model(hub, tmp_path, status, still_refused):
    hub.status = 403
    assert asks(hub)
    hub.status = status
    with asking_again():
        assert asks(hub)
    shutil.rmtree(tmp_path / "cache/models--owner--model", ignore_errors=True)
    assert asks(hub) != still_refused


@pytest.mark.slow
def test_voices_add_obeys_the_model_settings(hub, tmp_path):
    from s2s.transports.local.files import write_audio
    from s2s_pipelines.cli.app import app

    speech = apology.recording()
    write_audio(tmp_path / "me.wav", type(speech)(np.tile(speech.samples, 3), speech.rate))
    settings = ["--set=tts.type=qwen3", f"--set=tts.voices_dir={tmp_path}", f"--cache-dir={tmp_path}/other"]
    result = CliRunner().invoke(
        app, ["voices", "add", "me", str(tmp_path / "me.wav"), *settings, "--local-files-only"]
    )
    assert f"is not in {tmp_path}/other, and downloads are off" in str(result.exception)
    assert not hub.requests
