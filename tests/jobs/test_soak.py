import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_short_soak_leaves_no_thread_or_descriptor():
    script = Path(__file__).parents[2] / "scripts/benchmarks/soak.py"
    command = [sys.executable, script, "--calls=60", "--turns=20", "--ignore-memory"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    assert "Threads and descriptors returned" in done.stdout
    assert "Traceback" not in done.stderr
