import asyncio
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from s2s import Audio, S2SError
from s2s.audio import silence, to_pcm16
from s2s.transports.speech.encoding import Encoder
from s2s_pipelines.bench import tts as method
from s2s_pipelines.bench.tts import Benchmark, Plan, summarise
from s2s_pipelines.bench.tts_listener import FRAME_SAMPLES, Listener, Mp3Listener, first_audible
from s2s_pipelines.bench.tts_targets import InProcess, OverHttp
from s2s_pipelines.bench.tts_text import sentences
from s2s_pipelines.cli.app import app
from tests.transports.speech.rig import decode, tone

FRAME = to_pcm16(tone(0.08))


def listen(arrivals, skipped=FRAME_SAMPLES, frames=None):
    listener = Listener("x" * 10, skipped, frames, sent=100)
    for ms, pcm in arrivals:
        listener.hear(pcm, 100 + ms / 1000)
    listener.finish()
    return listener


def test_sentences_follow_the_method():
    texts = list(itertools.islice(sentences(0), 1000))
    lengths = [len(text) for text in texts]
    assert len(set(texts)) == 1000
    assert (np.mean(lengths), np.std(lengths)) == pytest.approx((63, 18), abs=1.5)
    assert next(sentences(0)) == texts[0] != next(sentences(1))


def test_with_random_weights_first_audio_is_the_second_frame():
    assert listen([(5, FRAME), (12, FRAME)]).ttfa == pytest.approx(0.012)
    assert listen([(9, 2 * FRAME)]).ttfa == pytest.approx(0.009)
    assert listen([(5, FRAME)], skipped=0).ttfa == pytest.approx(0.005)
    assert listen([(5, FRAME)]).error == "no audible audio"


@pytest.mark.parametrize(
    ("third", "fourth", "underruns"), [(89, 169, 0), (91, 170, 1), (91, 172, 2), (20, 171, 1)]
)
def test_an_underrun_is_a_late_chunk_and_the_skipped_frame_buys_no_time(third, fourth, underruns):
    assert listen([(10, 2 * FRAME), (third, FRAME), (fourth, FRAME)]).underruns == underruns


def test_with_real_weights_leading_silence_counts():
    pcm = to_pcm16(np.concatenate([silence(4800), tone(0.1)]))
    listener = listen([(10, pcm[:999]), (11, pcm[999:])], skipped=None)
    assert listener.ttfa == pytest.approx(0.010 + 0.190)  # the first window that reaches the tone
    assert listen([(10, bytes(9600))], skipped=None).error == "no audible audio"


def mp3_chunks(*chunks):
    encoder = Encoder("mp3")
    return [encoder.encode(Audio(chunk, 24_000)).data for chunk in chunks] + [encoder.finish().data]


def listen_to_mp3(arrivals, skipped, frames=None):
    listener = Mp3Listener("x", skipped, frames, 0, 100)
    for ms, data in arrivals:
        listener.hear(data, 100 + ms / 1000)
    listener.finish()
    return listener


def test_mp3_counts_whole_frames_as_a_decoder_does():
    data = b"".join(mp3_chunks(tone(0.8)))
    listener = listen_to_mp3([(0, data[start : start + 100]) for start in range(0, len(data), 100)], 0, 10)
    assert (listener.samples, listener.error) == (len(decode(data, "mp3")[0]), None)
    assert listen_to_mp3([(0, data[: 3 * 288 - 1])], 0).samples == 2 * 576  # a frame has 288 bytes
    assert listen_to_mp3([(0, data)], 0, 12).error == "not the length asked for"


def test_neither_what_the_encoder_holds_nor_its_delay_counts_as_audio_in_hand():
    first, second, _ = mp3_chunks(tone(0.32), tone(0.16))  # 242 ms of the first can be played
    assert [listen_to_mp3([(0, first), (ms, second)], 0).underruns for ms in (241, 243)] == [0, 1]
    assert listen_to_mp3([(5, first), (12, second)], 6000).ttfa == pytest.approx(0.012)  # 250 ms skipped


def test_with_real_weights_the_delay_of_mp3_is_heard():
    data = b"".join(mp3_chunks(silence(4800), tone(0.2)))
    assert listen_to_mp3([(10, data)], None).ttfa == pytest.approx(0.010 + 0.190 + 0.046, abs=0.01)


def test_audible_is_minus_45_dbfs():
    assert first_audible(np.full(720, 10 ** (-44.9 / 20), np.float32)) == 0
    assert first_audible(np.full(720, 10 ** (-45.1 / 20), np.float32)) is None
    assert first_audible(tone(0.02)) is None  # one window is not enough
    assert first_audible(silence(0)) is None


def test_summary():
    listeners = [listen([(ms, 2 * FRAME), (60, 8 * FRAME)], frames=10) for ms in (10, 20, 30)]
    listeners.append(listen([(40, 2 * FRAME), (500, FRAME)], frames=10))
    summary = summarise(listeners)
    assert summary["errors"] == {"not the length asked for": 1}
    expected = {"requests": 4, "failures": 1, "underruns": 1, "p50_ms": 25, "p95_ms": 38.5, "ms_a_frame": 6}
    assert summary.items() >= {**expected, "real_time_factor": 0.075, "chars_a_second": 500}.items()
    assert summary["gaps"] == [{"at_seconds": 0.12, "ms": 380, "request_age_ms": 120}]
    assert summarise([])["p95_ms"] is None


@pytest.fixture(params=["in process", "over HTTP"])
def run(request, speech_server, tts, monkeypatch):
    def run(loads=(), alone=0, timeout=30, format="pcm", **fields):
        target = OverHttp(f"{speech_server[0]}/v1") if request.param == "over HTTP" else InProcess(tts)
        return asyncio.run(
            Benchmark(target, Plan(loads, alone, timeout, 0, fields, format), "tts-1", True).run()
        )

    def speak(text, job):
        frames = job.settings.tts_options.get("max_frames", 5)
        yield Audio(tone(0.08 * frames), 24_000)

    tts._speak = speak
    monkeypatch.setattr(method, "_WARM_UP_SECONDS", 0)
    return run


def test_the_methods_request(run, tts):
    result = run(alone=2)
    assert (result["alone"]["requests"], result["alone"]["failures"], result["left_out"]) == (2, 0, [])
    assert [len(text) for text in tts.texts[1:]] == [63, 63]
    options = {"max_frames": 63, "ignore_eos": True, "text_feed": "streamed", "trim_silence": False}
    assert (tts.jobs[-1].settings.voice, tts.jobs[-1].settings.tts_options) == ("ryan", options)


def test_mp3_can_be_measured(run):
    result = run(alone=1, format="mp3")
    assert (result["request"]["response_format"], result["left_out"], result["alone"]["failures"]) == (
        "mp3",
        [],
        0,
    )


@pytest.mark.parametrize(("flags", "sent"), [([], False), (["--api-key-env", "S2S_API_KEY"], True)])
def test_the_key_goes_to_another_server_only_when_asked(monkeypatch, flags, sent):
    def measure(server, *_):
        raise S2SError(str(server._headers))

    monkeypatch.setenv("S2S_API_KEY", "sesame")
    monkeypatch.setattr("s2s.privacy.logs.send_to", lambda *_: None)
    monkeypatch.setattr("s2s_pipelines.bench.tts_host.measure_remote", measure)
    headers = str(
        CliRunner().invoke(app, ["bench", "tts", "--config", "cpu", "--url", "127.0.0.1:1", *flags]).exception
    )
    assert "host" in headers and ("sesame" in headers) == sent


def test_refused_fields_are_left_out_and_reported_unless_the_user_gave_them(run, tts):
    tts.refuses = {"max_frames", "text_feed", "seed"}
    result = run(alone=1)
    assert (result["left_out"], result["alone"]["failures"]) == (["ignore_eos", "non_streaming_mode"], 0)
    with pytest.raises(S2SError, match="not with this model"):
        run(seed=1)


def test_a_target_that_ignores_the_forced_length_is_measured_without_it(run, tts):
    del tts._speak
    result = run(alone=1)
    assert (result["left_out"], result["alone"]["failures"]) == (["ignore_eos"], 0)


@pytest.mark.slow
@pytest.mark.time_critical
def test_load_is_open_loop_and_bounded_in_time(run, tts):
    def stall_after_the_first(text, job):
        if len(tts.jobs) > 1:
            job.sleep(60)
        yield Audio(tone(1), 24_000)

    tts._speak = stall_after_the_first
    [load] = run(loads=[(100, 0.2)], timeout=1)["loads"]
    assert 10 <= load["requests"] == load["failures"] <= 30
    assert load["errors"].keys() <= {"timed out", "HTTP 429"}


def read_reference(path):
    """The command reads it first, and then refuses to go on without --plot."""
    CliRunner().invoke(app, ["bench", "tts", "--config=cpu", f"--reference={path}"], catch_exceptions=False)


def test_a_bad_reference_is_named(tmp_path):
    (tmp_path / "peer.json").write_text('{"label": "Peer", "loads": [{"rate": 1}]}', "utf-16")
    with pytest.raises(S2SError, match=r"peer\.json.*loads\.0\.p95_ms"):
        read_reference(tmp_path / "peer.json")


@pytest.mark.slow
def test_the_command_in_process():
    command = [sys.executable, "-m", "s2s_pipelines", "bench", "tts", "--config", "cpu", "--rates", ""]
    command += ["--set", "tts.type=s2s_pipelines.bench.stages:FixedTTS"]
    table = subprocess.check_output(command, text=True)
    assert "in process" in table and "first audible sample" in table and "random" not in table
    sent, p50, *_, failed = next(line for line in table.splitlines() if "alone" in line).split()[1:]
    assert (sent, failed) == ("5", "0") and float(p50.replace(",", "")) >= 100  # the stage's own delay


@pytest.mark.slow
def test_the_command_serves_a_random_checkpoint(tmp_path):
    (tmp_path / "peer.json").write_text('{"label": "Peer", "loads": [{"rate": 1, "p95_ms": 25}]}')
    command = [sys.executable, "-m", "s2s_pipelines", "bench", "tts", "--random", "tiny", "--serve"]
    command += ["--config", "cpu", "--alone", "1", "--rates", "1:1", "--field", "max_new_tokens=6"]
    command += ["--json", "result.json", "--plot", "plot.png", "--reference", "peer.json"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert "random weights" in result["label"] and "random weights" in done.stdout
    assert (result["left_out"], result["alone"]["failures"], result["loads"][0]["failures"]) == ([], 0, 0)
    assert result["ready_seconds"] > 0 and result["peak_memory_mb"] > 100
    assert result["loads"][0]["rate"] == 1
    with pytest.raises(S2SError, match="--plot"):  # so a result can serve as a reference
        read_reference(tmp_path / "result.json")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
