"""Caching, limits and cancels, with a network whose every token depends on its whole cache."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s import Job, S2SError, Usage, Worker
from s2s_handlers.llm import _inprocess
from s2s_handlers.llm._inprocess import InProcessLLM, sample
from tests.clock import ManualClock
from tests.handlers.rig import LLM_OPTIONS, conversation, run, write_chat_files, written

END = 257


class Hashing:
    def __init__(self, rewinds=True):
        self.rewinds, self.read, self.on_step = rewinds, 0, lambda: None
        self.copies = 0

    def new_cache(self):
        return []

    def rewind(self, cache, length, *, copy):
        if length < len(cache) and not self.rewinds:
            return None
        self.copies += copy
        cache = list(cache) if copy else cache
        del cache[length:]
        return cache

    def forward(self, cache, tokens):
        cache += tokens
        self.read += len(tokens)
        return np.float32(np.arange(260) == (self.on_step() or 64 + zlib.crc32(repr(cache).encode()) % 26))


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    write_chat_files(folder := tmp_path_factory.mktemp("model"))
    worker = Worker("test")
    yield lambda network, **options: InProcessLLM(network, worker, folder, **LLM_OPTIONS | options)
    worker.close()


@pytest.mark.parametrize(("threads", "caches", "calls"), [(2, 4, 2), (0, 4, 3), (0, 1, 1)])
def test_it_takes_the_calls_that_its_speed_and_its_caches_allow(make, monkeypatch, threads, caches, calls):
    network = Hashing()
    timed = partial(_inprocess.calls_by_speed, clock=lambda: network.read * 0.025)
    monkeypatch.setattr(_inprocess, "calls_by_speed", timed)
    assert make(network, threads=threads, caches=caches).max_calls() == calls


actions = st.tuples(
    st.sampled_from(["start", "step", "step", "cancel", "prepare"]),
    st.lists(st.sampled_from(["a", "ab", "b" * 20]), max_size=3),
)


@settings(max_examples=40)
@given(st.lists(actions, max_size=14), st.booleans())
def test_no_order_of_calls_changes_a_reply_or_grows_the_caches(make, script, rewinds):
    llm, replies = make(Hashing(rewinds)), []
    for action, texts in script:
        if action == "prepare":
            llm.prepare(conversation(*texts), Job())
        elif action == "start":
            stream = llm.process(iter([conversation(*texts)]), job := Job())
            replies.append((texts, job, stream, [next(stream)]))
        elif replies:
            _, job, stream, outputs = replies[len(texts) % len(replies)]
            job.cancel() if action == "cancel" else outputs.append(next(stream, None))
    for texts, job, stream, outputs in replies:
        text, alone = written([*outputs, *stream]), written(run(make(Hashing()), conversation(*texts)))
        assert alone.startswith(text) if job.cancelled else text == alone
    assert len(llm._caches._slots) <= 2


def test_calls_on_threads_get_their_own_answers(make):
    llm, prompts = make(Hashing()), [conversation("x" * length) for length in range(12)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda prompt: run(llm, prompt), prompts))
    assert together == [run(make(Hashing()), prompt) for prompt in prompts]


@pytest.mark.parametrize("method", ["process", "prepare"])
@pytest.mark.parametrize(
    ("chars", "seconds_since_a_token", "gives_way"), [(400, 0, True), (400, 1, False), (100, 0, False)]
)
def test_a_long_prompt_gives_way_to_other_replies(
    make, monkeypatch, method, chars, seconds_since_a_token, gives_way
):
    clock, pauses = ManualClock(), []
    monkeypatch.setattr(_inprocess, "time", SimpleNamespace(monotonic=clock.now))
    llm, prompt, job = make(network := Hashing(), threads=1), conversation("x" * chars), Job()
    run(llm, conversation("Another call."))
    clock.advance(seconds_since_a_token)
    job.sleep, network.on_step = pauses.append, lambda: clock.advance(3)  # a slow machine
    llm.prepare(prompt, job) if method == "prepare" else list(llm.process(iter([prompt]), job))
    assert pauses == ([6] if gives_way else [])  # only once, as the other reply writes no more


def test_late_turns_of_two_calls_read_no_more_than_early_ones(make):
    llm, calls, reads = make(network := Hashing()), {"A": [], "B": []}, []
    for turn in range(12):
        for name, said in calls.items():
            before = network.read
            llm.prepare(conversation(*said), Job())
            prepared = network.read
            run(llm, conversation(*said, f"{name}{turn:02}"))  # a guess, made in a pause
            said.append(f"{name}{turn:02} and more")
            said.append(written(run(llm, conversation(*said)))[:3])  # and interrupted
            reads.append((prepared - before, network.read - prepared))
    assert len(set(reads[6:])) == 1 and reads[-1][0] < 16 and reads[-1][1] < 50


def test_a_new_call_copies_another_calls_cache_before_its_first_question(make):
    llm = make(network := Hashing())
    run(llm, conversation("One", "Yes", "Two"))
    before = network.copies
    for _ in range(2):  # when the call starts, and when the speech does
        llm.prepare(conversation(), Job())
    assert network.copies == before + 1
    run(llm, conversation("Other"))
    assert network.copies == before + 1


@pytest.mark.parametrize("method", ["prepare", "process"])
def test_a_cancel_stops_the_reading_within_a_step_and_keeps_what_was_read(make, method):
    llm, prompt = make(network := Hashing()), conversation("x" * 300)
    before, network.on_step = network.read, (job := Job()).cancel
    llm.prepare(prompt, job) if method == "prepare" else run(llm, prompt, job=job)
    assert 0 < network.read - before <= 8
    network.on_step = lambda: END
    [usage] = run(llm, prompt)
    assert network.read - before <= usage.input_tokens


def test_limits_and_usage(make):
    llm = make(Hashing())
    assert len(written(run(llm, conversation("Hi")))) == 5
    *texts, usage = run(llm, conversation("Hi"), max_tokens=3)
    assert len(texts) == 3 and usage == Usage(39, 3, incomplete=True)
    usage = run(make(Hashing(), context=128), conversation("x" * 80), max_tokens=999)[-1]
    assert usage.input_tokens + usage.output_tokens == 128


def test_only_a_reply_that_a_limit_cut_is_incomplete(make):
    llm = make(network := Hashing())
    assert run(llm, conversation("Hi"))[-1] == Usage(39, 5, incomplete=True)  # the handler's own limit
    network.on_step = lambda: END
    assert run(llm, conversation("Hi")) == [Usage(39, 0, incomplete=False)]


def test_a_reply_that_loops_is_ended(make):
    llm = make(network := Hashing(), max_tokens=500)
    network.on_step = lambda: 64 + network.read % 3
    assert run(llm, conversation("Hi"))[-1].output_tokens < 40


def test_a_failed_step_spoils_no_later_reply(make):
    llm = make(network := Hashing())
    network.on_step = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run(llm, conversation("Hi"))
    network.on_step = lambda: None
    assert run(llm, conversation("Hi")) == run(make(Hashing()), conversation("Hi"))


def test_a_seed_repeats_a_sampled_reply(make):
    first, again, other = (run(make(Hashing(), temperature=1, seed=s), conversation("Hi")) for s in (1, 1, 2))
    assert first == again != other


def test_sampling_follows_temperature_and_top_p():
    logits, random = np.log(np.float32([0.1, 0.6, 0.3, *[1e-12] * 60])), np.random.default_rng(0)

    def shares(temperature, top_p):
        return (
            np.bincount([sample(logits, temperature, top_p, random) for _ in range(1500)], minlength=3) / 1500
        )

    assert shares(1, 1) == pytest.approx([0.1, 0.6, 0.3], abs=0.04)
    assert shares(1, 0.8) == pytest.approx([0, 2 / 3, 1 / 3], abs=0.04)
    assert shares(0.5, 1) == pytest.approx([1 / 46, 36 / 46, 9 / 46], abs=0.04)
    with pytest.raises(S2SError, match="not a number"):
        sample(logits * np.nan, 1, 1, random)
