"""A process that is killed in a download or a conversion leaves nothing that the next would trust."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from s2s_handlers._shared.hub import converted
from tests.waiting import wait_until

COMMIT = "a" * 40
FILES = {"config.json": b"{}", "model.safetensors": bytes(range(256)) * 100_000}
FETCH = """
import hashlib
from s2s_handlers._shared.hub import fetch
print(hashlib.sha256((fetch("owner/model", ["*"]) / "model.safetensors").read_bytes()).hexdigest())
"""


class Hub(BaseHTTPRequestHandler):
    """Until it is `mended`, it stalls half way through the weights."""

    def do_HEAD(self):
        path = self.path.partition("?")[0]
        listing = [{"type": "file", "path": n, "size": len(b), "oid": tag(b)} for n, b in FILES.items()]
        about = {"id": "owner/model", "sha": COMMIT, "siblings": [{"rfilename": name} for name in FILES]}
        body = (
            FILES.get(path.rpartition("/")[2]) or json.dumps(listing if "/tree/" in path else about).encode()
        )
        self.send_response(200)
        for name, value in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "ETag": tag(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2])
            if self.path.endswith("safetensors"):
                self.server.mended.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


def tag(body):
    return hashlib.sha1(body).hexdigest()


@pytest.mark.slow
def test_a_killed_download_is_refused_offline_and_finished_online(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.mended = threading.Event()
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "no_proxy": "*",
        }

        def fetch(**more):
            return subprocess.run(
                [sys.executable, "-c", FETCH], env=env | more, capture_output=True, text=True
            )

        try:
            with subprocess.Popen([sys.executable, "-c", FETCH], env=env) as first:
                try:
                    wait_until(lambda: list(tmp_path.glob("hub/*/snapshots/*/config.json")))
                    wait_until(
                        lambda: any(file.stat().st_size > 1e6 for file in tmp_path.glob("hub/*/blobs/*"))
                    )
                finally:
                    first.kill()
            assert "downloads are off" in fetch(HF_HUB_OFFLINE="1").stderr
            hub.mended.set()
            whole = hashlib.sha256(FILES["model.safetensors"]).hexdigest() + "\n"
            assert fetch().stdout == fetch(HF_HUB_OFFLINE="1").stdout == whole
        finally:
            hub.mended.set()
            hub.shutdown()


def test_a_killed_conversion_is_done_again_and_its_litter_goes(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))  # for the child
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    script = "import os; from s2s_handlers._shared.hub import converted\n"
    script += "converted([], 'x', lambda draft: ((draft / 'half').touch(), os._exit(9)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    (litter,) = (tmp_path / "s2s").iterdir()
    os.utime(litter, (1, 1))  # a young one may be another process's work
    folder = converted([], "x", lambda draft: (draft / "whole").touch())
    assert ((folder / "whole").exists(), (folder / "half").exists(), litter.exists()) == (True, False, False)
