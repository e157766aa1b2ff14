"""What it costs to wait for "hey Jarvis". Linux, with PulseAudio and its ALSA plugin.

    python scripts/benchmarks/idle.py [--phrase] [--speech RECORDINGS] [--seconds 60] [KEY=VALUE ...]

It runs `s2s talk` with `cpu-small` on a virtual 48 kHz sound card, and reads the CPU time of the whole
process. The target is under 5% of a core. It waits for the wake word, or with --phrase for the wake phrase.
The microphone carries noise at -60 dBFS. --speech adds `stt-read-english`, one clip after another.
Before the timing another player joins the sound server, and s2s is stopped for a moment, so that its sound
drops out. Both happen to an assistant that runs all day, and neither may leave it busier.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from s2s import Audio
from s2s.audio import resample
from s2s.transports.local.files import write_audio
from s2s_pipelines.bench.call_client import RATE as CLIP_RATE
from s2s_pipelines.bench.call_clips import read_set

sys.path.append(str(Path(__file__).parents[2]))
from tests.transports.local.sound_card import SoundCard

WARM_UP_SECONDS = 3  # before and after the dropout
DROPOUT_SECONDS = 0.3


def cpu_seconds(pid):
    """By thread, and under None for the process."""

    def read(folder):
        fields = (folder / "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    process = Path(f"/proc/{pid}")
    return {None: read(process)} | {task.name: read(task) for task in (process / "task").iterdir()}


def room_sound(seconds, recordings):
    samples = np.random.default_rng(0).normal(0, 0.001, seconds * 48_000)
    if recordings:
        speech = np.concatenate([clip.samples for clip in read_set(recordings, "stt-read-english")])
        samples += np.resize(resample(Audio(speech, CLIP_RATE), 48_000).samples, len(samples))
    return Audio(samples.astype(np.float32), 48_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--phrase", action="store_true")
    parser.add_argument("--speech", type=Path, metavar="RECORDINGS")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    wake = "conversation.wake_phrase=hey Jarvis" if arguments.phrase else "wake.model=hey_jarvis"
    overrides = [wake, "audio.input=pulse", "audio.output=pulse"]
    command = [sys.executable, "-m", "s2s_pipelines", "talk", "--config", "cpu-small"]
    command += [f"--set={override}" for override in overrides + arguments.overrides]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_audio(folder / "room.wav", room_sound(arguments.seconds + 30, arguments.speech))
        card = SoundCard(folder)
        card.plug()
        stack.callback(card.unplug)
        talk = subprocess.Popen(command, env=card.environment, stderr=subprocess.PIPE, text=True)
        stack.callback(talk.kill)
        for line in talk.stderr:
            print(line, end="", file=sys.stderr)
            if line.startswith("Using microphone"):
                break
        else:
            sys.exit("s2s talk did not start.")
        room = subprocess.Popen(["paplay", "--device=room", folder / "room.wav"], env=card.environment)
        stack.callback(room.kill)
        time.sleep(WARM_UP_SECONDS)
        talk.send_signal(signal.SIGSTOP)
        time.sleep(DROPOUT_SECONDS)
        talk.send_signal(signal.SIGCONT)
        time.sleep(WARM_UP_SECONDS)
        before = cpu_seconds(talk.pid)
        time.sleep(arguments.seconds)
        after = cpu_seconds(talk.pid)
        if talk.poll() is not None or room.poll() is not None:
            sys.exit("The call or the room's noise ended early.")
    shares = {key: 100 * (after[key] - before.get(key, 0)) / arguments.seconds for key in after}
    total = shares.pop(None)
    busiest = ", ".join(f"{share:.1f}" for share in sorted(shares.values(), reverse=True)[:5])
    print(f"{total:.1f}% of a core (target: under 5%). The busiest threads: {busiest}")
    sys.exit(total >= 5)


if __name__ == "__main__":
    main()
