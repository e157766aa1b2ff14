"""The certificate."""

import asyncio
import json
import ssl
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from websockets.asyncio.client import connect

from s2s import S2SError
from s2s_pipelines.server import https

NOW = datetime.now(UTC)


@pytest.fixture(autouse=True)
def data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


@pytest.mark.parametrize("given", [False, True])
def test_a_client_that_trusts_the_certificate_can_call(serve, tmp_path, given):
    path = https.self_signed(NOW)
    if given:
        certificate, marker, key = path.read_text().partition("-----BEGIN PRIVATE")
        path.unlink()
        (path := tmp_path / "mine.crt").write_text(certificate)
        (tmp_path / "mine.key").write_text(marker + key)
        server = serve(f"server.certificate={path}", f"server.private_key={tmp_path}/mine.key")
    else:
        server = serve("server.https=true")
    trust = ssl.create_default_context(cafile=path)
    assert httpx.get(f"https://localhost:{server.port}/", verify=trust, trust_env=False).is_success

    async def first_event():  # over TLS, the library's threaded client now and then hangs in its handshake
        async with connect(f"wss://127.0.0.1:{server.port}/v1/realtime", ssl=trust, proxy=None) as socket:
            return json.loads(await socket.recv())

    assert asyncio.run(first_event())["type"] == "session.created"


def test_ours_is_private_and_kept_until_it_is_old_damaged_or_for_another_address(monkeypatch):
    path = https.self_signed(NOW)
    made = [path.read_bytes()]
    assert path.stat().st_mode & 0o777 == 0o600
    assert https.self_signed(NOW + timedelta(days=300)).read_bytes() == made[0]
    later = NOW + timedelta(days=340)
    made.append(https.self_signed(later).read_bytes())
    monkeypatch.setattr(https, "lan_addresses", lambda: ["192.0.2.9"])
    made.append(https.self_signed(later).read_bytes())
    path.write_bytes(made[-1][:-100])
    assert https.self_signed(later).read_bytes().endswith(b"KEY-----\n")
    assert len(set(made)) == 3


def test_an_expired_certificate_stops_the_start(serve):
    made = NOW - timedelta(days=366)
    path = https.self_signed(made)
    with pytest.raises(S2SError, match=f"https.pem expired on {made + timedelta(days=365):%Y-%m-%d}"):
        serve(f"server.certificate={path}")


def test_a_certificate_that_cannot_be_used_is_named(serve, tmp_path):
    (tmp_path / "junk.pem").write_text("junk")
    for name, reason in [("junk.pem", "expected a PEM"), ("missing.pem", "No such file")]:
        with pytest.raises(S2SError, match=f"{name}: {reason}"):
            serve(f"server.certificate={tmp_path / name}")
    with pytest.raises(S2SError, match="needs a certificate"):
        serve(f"server.private_key={tmp_path}/junk.pem")
