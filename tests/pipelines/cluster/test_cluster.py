import shutil
import subprocess
import sys
import tempfile
from collections import UserList
from types import SimpleNamespace

import pytest

from s2s import S2SError
from tests.pipelines.server.clients import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.time_critical  # Ray has short timeouts of its own
@pytest.mark.timeout(600)
def test_two_replicas(need):
    """Ray listens on every interface and leaves processes behind, so it gets namespaces of its own."""
    need(all(map(shutil.which, ("unshare", "ip"))), "util-linux and iproute2")
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    need(subprocess.run([*alone, "true"]).returncode == 0, "permission to make namespaces")
    cases = [sys.executable, "-m", "pytest", "-x", "--durations=0", "tests/pipelines/cluster/ray_cases.py"]
    with tempfile.TemporaryDirectory() as folder:  # short, as it will hold Unix sockets
        script = f'ip link set lo up && RAY_TMPDIR={folder} "$@"; exit $?'  # the shell stays, to reap orphans
        assert subprocess.run([*alone, "sh", "-c", script, "sh", *cases], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("", "{}", "Set S2S_API_KEY"),
        ("short", "{}", "under 16 characters"),
        ("choose-a-long-secret", "{}", "an example"),
        ("a-key-that-is-long-enough", "server: {https: true}", "server.https: Ray's proxy"),
        ("a-key-that-is-long-enough", "mqtt: {}", "mqtt: .* replicas=1"),
    ],
)
def test_what_replicas_cannot_honour_is_refused_before_ray_starts(tmp_path, monkeypatch, key, text, cause):
    from s2s_pipelines.cluster import Arguments, app

    monkeypatch.setenv("S2S_API_KEY", key)
    (tmp_path / "s2s.yaml").write_text(text)
    with pytest.raises(S2SError, match=cause):
        app(Arguments(config=str(tmp_path / "s2s.yaml"), replicas=2))


def calls(lines, full):
    registry = UserList(lines)
    registry.full = full
    return registry


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [({"status": "restarting"}, "restarting"), ({"calls": calls([], full=True)}, "stuck jobs")],
)
def test_a_replica_is_unhealthy_only_when_it_stays_unable_to_take_calls(trouble, cause):
    from s2s_pipelines.cluster import Health

    models, now = SimpleNamespace(status="ready", calls=calls(["a call"], full=True)), 0
    health = Health(models, lambda: now)
    now = 1000
    health.check()
    vars(models).update({"calls": calls([], full=False)} | trouble)
    now = 1299
    health.check()
    now = 1301
    with pytest.raises(S2SError, match=cause):
        health.check()
