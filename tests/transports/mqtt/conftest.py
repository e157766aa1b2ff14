import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.transports.mqtt.rig import Home, Mosquitto


@pytest.fixture
def broker(need):
    program = need(shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin"), "mosquitto")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # started as root, it becomes another user
        broker = Mosquitto(program, Path(folder))
        yield broker
        broker.stop()


@pytest.fixture
def home(broker, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    home = Home(broker)
    yield home
    home.close()
