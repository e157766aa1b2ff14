"""`s2s bench call --callers`: its arithmetic, its random models, and a whole run."""

import json
import subprocess
import sys

import pytest

from s2s import S2SError
from s2s.transports.local.files import write_audio
from s2s_pipelines.bench.load_caller import Gap, Outcome, Playback, Turn
from s2s_pipelines.bench.load_report import summarise
from s2s_pipelines.bench.load_script import HISTORY_CHARS, REPLY, TRANSCRIPT, history
from s2s_pipelines.cli.bench_load import parse_loads
from tests.fakes import fake_overrides, quiet, tone
from tests.pipelines.server.clients import Server, announced_port, settings

RATE = 24_000  # the Realtime protocol's
COMMAND = [sys.executable, "-m", "s2s_pipelines", "bench", "call", "--config=cpu-small"]


def test_a_count_may_have_its_own_length():
    assert parse_loads("1,8:20", 60) == [(1, 60), (8, 20)]


@pytest.mark.parametrize("callers", ["", "1,,2", "many", "0", "1001", "4:1", "4:nan"])
def test_a_bad_list_of_counts_is_refused(callers):
    with pytest.raises(S2SError, match="--callers takes"):
        parse_loads(callers, 60)


def test_a_reply_begins_at_its_first_audible_sample_and_a_late_chunk_is_a_gap():
    playback = Playback(Turn("", True))
    for audio, arrival in [(quiet(0.1, RATE), 10), (tone(0.1, RATE), 10.05), (tone(0.1, RATE), 10.23)]:
        playback.play(audio.samples, arrival)
    assert playback.first_sound == pytest.approx(10.1, abs=0.001)
    assert playback.turn.gaps == [Gap(pytest.approx(10.2), pytest.approx(30))]


def test_a_reply_that_never_came_ranks_last_and_unselected_questions_stand_apart():
    turns = [Turn("", True, ms, "completed") for ms in (300, None, 320)] + [Turn("", False, 900, "failed")]
    figures = summarise([Outcome(turns), Outcome(refused=True)])
    expected = {"p50_ms": 320, "p95_ms": None, "unselected_p50_ms": 900, "failed": 2, "refused": 1}
    assert {key: figures[key] for key in expected} == expected


def test_each_caller_has_a_history_of_its_own():
    first, second = history(0), history(1)
    assert first[0] != second[0]
    assert sum(len(text) for _, text in first) == HISTORY_CHARS


@pytest.mark.slow
@pytest.mark.time_critical
def test_a_run_reports_latency_barge_in_and_refusals(tmp_path):
    write_audio(tmp_path / "question.wav", tone(0.8))
    flags = [
        "--callers=2:4",
        f"--questions={tmp_path}",
        f"--json={tmp_path}/a.json",
        f"--plot={tmp_path}/a.png",
    ]
    stages = settings(fake_overrides("tts.chars_per_second=50", "server.max_calls=1"))
    table = subprocess.run([*COMMAND, *flags, *stages], capture_output=True, text=True, check=True).stdout
    [load] = json.loads((tmp_path / "a.json").read_text())["loads"]
    assert (load["callers"], load["refused"], load["failed"], load["barge_ins"]) == (2, 1, 0, 1)
    assert load["p50_ms"] > 650  # what the stages take
    assert f"{load['p50_ms']}/{load['p95_ms']}" in table
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_server_alone_says_the_script_with_random_models():
    stages = [*fake_overrides()[:2], "server.port=0"]
    stages += [
        f"{name}.{key}" for name in ("stt", "llm") for key in ("type=engine", "model=tiny", "device=cpu")
    ]
    stages += ["tts.type=qwen3", "tts.model=tiny", "tts.backend=cpu"]
    command = [*COMMAND, "--serve", "--random", *settings(stages)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            with Server(announced_port(process)).dial() as client:
                client.update(audio={"input": {"transcription": {"model": "whisper-1"}}})
                client.speak()
                events = {event["type"]: event for event in client.until("response.done")}
        finally:
            process.terminate()
    assert events["conversation.item.input_audio_transcription.completed"]["transcript"] == TRANSCRIPT
    assert events["response.output_audio_transcript.done"]["transcript"] == REPLY
    assert "response.output_audio.delta" in events
