"""The engine's scheduler, its runners and its page pool, over backends that compute nothing."""

import math
import random

import numpy as np
import pytest

from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.messages import Cancel, EngineError, Submit
from s2s_handlers._engine.models.llm import messages as llm
from s2s_handlers._engine.models.llm.runner import LLMRunner
from s2s_handlers._engine.models.whisper import messages as whisper
from s2s_handlers._engine.models.whisper.runner import WhisperRunner
from s2s_handlers._engine.scheduler import Offer, Stage, plan
from tests.handlers.engine.rig import drain

END = 99


@pytest.mark.parametrize(
    ("dues", "first"),
    [
        ({Stage.STT: 9.0, Stage.LLM: 9.5, Stage.TTS: 10.0}, Stage.TTS),
        ({Stage.STT: 9.5, Stage.LLM: 9.0, Stage.TTS: 10.1}, Stage.STT),
        ({Stage.STT: 10.0, Stage.LLM: 12.0, Stage.TTS: 10.1}, Stage.STT),
        ({Stage.STT: math.inf, Stage.LLM: 12.0, Stage.TTS: 13.0}, Stage.LLM),
        ({Stage.STT: math.inf}, Stage.STT),
    ],
)
def test_due_steps_go_by_stage_and_others_by_their_time(dues, first):
    assert plan([Offer(due, stage, list) for stage, due in dues.items()], now=10.0).stage == first


class SummingLLM:
    """Each token is a checksum of all that its sequence's pages hold, so a wrong page shows."""

    batch_tokens = 100

    def __init__(self, pages):
        self.pages, self.cache, self.batches = pages, {}, []

    def open(self, sequence):
        pass

    def forward(self, batch):
        self.batches.append({it.stream: count for it, count in batch})
        tokens = []
        for it, count in batch:
            rows = [(it.pages[at // PAGE_SIZE], at % PAGE_SIZE) for at in range(it.num_computed + count)]
            self.cache.update(zip(rows[it.num_computed :], it.tokens[it.num_computed :], strict=False))
            tokens.append(checksum([self.cache[row] for row in rows]))
        return tokens


def checksum(tokens):
    return hash(tuple(tokens)) % 1000


def written(outputs):
    return [output.token for output in outputs if output.token is not None]


def fed(backend):
    return sum(sum(batch.values()) for batch in backend.batches)


def test_a_second_turn_reads_only_what_is_new():
    runner, history = LLMRunner(backend := SummingLLM(pages=20)), list(range(5 * PAGE_SIZE))
    runner.take(Submit(0, llm.Request(history, max_tokens=0)))
    drain(runner)
    backend.batches.clear()
    runner.take(Submit(1, llm.Request([*history, 7, 8, 9], 1)))
    assert written(drain(runner)[1]) == [checksum([*history, 7, 8, 9])]
    assert fed(backend) == 3


def test_a_long_prompt_is_read_in_parts_while_other_replies_go_on():
    runner = LLMRunner(backend := SummingLLM(pages=20))
    runner.take(Submit(0, llm.Request([1], 3)))
    runner.take(Submit(1, llm.Request(list(range(250)), 1)))
    drain(runner)
    assert backend.batches == [{0: 1, 1: 99}, {0: 1, 1: 99}, {0: 1, 1: 52}]


def test_filling_a_cache_waits_for_a_reply_that_is_due():
    runner = LLMRunner(backend := SummingLLM(pages=20))
    runner.take(Submit(0, llm.Request(list(range(64)), max_tokens=0)))
    assert runner.offer(5.0).due > 5.0
    runner.take(Submit(1, llm.Request([1, 2], 2)))
    drain(runner, now=5.0)
    assert backend.batches == [{1: 2}, {1: 1}, {0: 64}]


def test_a_reply_is_due_when_its_listener_needs_it():
    runner = LLMRunner(SummingLLM(pages=20))
    runner.take(Submit(0, llm.Request([1], 9)))
    assert runner.offer(5.0).due == 5.0
    runner.take(llm.Pace(0, 7.5))
    assert runner.offer(5.0).due == 7.5


def test_a_reply_with_little_audio_lets_other_work_in_between_its_tokens():
    runner = LLMRunner(SummingLLM(pages=20))
    runner.take(Submit(0, llm.Request([1], 9)))
    runner.take(llm.Pace(0, 4.5))
    runner.offer(5.0).run()
    assert runner.offer(5.004).due == pytest.approx(5.02)


def test_a_cancel_frees_the_pages_for_one_that_waits():
    runner = LLMRunner(backend := SummingLLM(pages=2))
    for stream in (0, 1):
        runner.take(Submit(stream, llm.Request([stream], 100)))
    runner.offer(0.0).run()
    runner.take(Cancel(0))
    runner.offer(0.0).run()
    assert backend.batches == [{0: 1}, {1: 1}]


def test_logits_that_are_not_numbers_fail_that_reply():
    runner = LLMRunner(backend := SummingLLM(pages=2))
    backend.forward = lambda batch: [-1]
    runner.take(Submit(0, llm.Request([1], 9)))
    assert isinstance(drain(runner)[0][-1].stop, EngineError)


@pytest.mark.parametrize("seed", range(10))
def test_replies_are_right_however_pages_are_shared_evicted_and_cancelled(seed):
    rng, runner = random.Random(seed), LLMRunner(SummingLLM(pages=9))
    texts = [[rng.randrange(1000) for _ in range(300)] for _ in range(3)]
    texts[1][:130] = texts[0][:130]
    requests, outputs = {}, {}
    for stream in range(25):
        requests[stream] = llm.Request(rng.choice(texts)[: rng.randint(1, 300)], rng.randint(0, 4))
        runner.take(Submit(stream, requests[stream]))
        if rng.random() < 0.2:
            runner.take(Cancel(cancelled := rng.randint(0, stream)))
            requests.pop(cancelled, None)
        for _ in range(rng.randrange(4)):
            for output in ((offer := runner.offer(0.0)) and offer.run()) or ():
                outputs.setdefault(output.stream, []).append(output)
    rest = drain(runner)
    for stream, request in requests.items():
        tokens = list(request.tokens)
        for _ in range(request.max_tokens):
            tokens.append(checksum(tokens))
        assert written(outputs.get(stream, []) + rest.get(stream, [])) == tokens[len(request.tokens) :]
    runner.take(Submit(25, llm.Request([0] * (9 * PAGE_SIZE - 1), 1)))  # so no page has leaked
    assert written(drain(runner)[25])


class EchoingWhisper:
    """It hears a clip's samples as the tokens that follow a prompt of two."""

    def __init__(self, slots):
        self.slots, self.clips, self.steps = slots, {}, []

    def encode(self, slot, samples):
        self.clips[slot] = [0, *samples.tolist(), END]
        self.steps.append(("encode", int(samples[0])))

    def decode(self, inputs):
        self.steps.append(("decode", len({item.slot for item in inputs})))
        return np.array([[self.clips[item.slot][item.position], -0.5, 0.25] for item in inputs])


def clip(*tokens, due=0.0, max_tokens=9):
    return whisper.Request(tokens[0], np.array(tokens, np.float32), [0, 0], max_tokens, due)


def test_a_clip_is_encoded_once_for_all_that_is_asked_of_it():
    runner = WhisperRunner(backend := EchoingWhisper(slots=2), END)
    for stream, max_tokens in enumerate((2, 9)):
        runner.take(Submit(stream, clip(1, 2, 3, max_tokens=max_tokens)))
        (output,) = drain(runner)[stream]
        assert (output.tokens, output.stop) == [([1, 2], "max_tokens"), ([1, 2, 3], "end")][stream]
    assert (output.log_probability, output.no_speech) == (-2.0, 0.25)
    assert backend.steps.count(("encode", 1)) == 1


def test_a_turn_takes_the_slot_of_a_caption_which_then_starts_over():
    runner = WhisperRunner(backend := EchoingWhisper(slots=1), END)
    runner.take(Submit(0, clip(1, 2, due=math.inf)))
    assert runner.offer(0.0).due == math.inf
    for _ in range(2):
        runner.offer(0.0).run()
    runner.take(Submit(1, clip(5, 6)))
    assert [(stream, it.tokens) for stream, (it,) in drain(runner).items()] == [(1, [5, 6]), (0, [1, 2])]
    assert [first for step, first in backend.steps if step == "encode"] == [1, 5, 1]


def test_encoded_clips_are_decoded_together_and_a_cancelled_one_gives_nothing():
    runner = WhisperRunner(backend := EchoingWhisper(slots=3), END)
    runner.take(Submit(0, clip(1, 2, due=math.inf)))
    runner.offer(0.0).run()
    runner.take(Submit(1, clip(5, 6)))
    runner.take(Submit(2, clip(7, 8)))
    runner.take(Cancel(2))
    assert {stream: it.tokens for stream, (it,) in drain(runner).items()} == {0: [1, 2], 1: [5, 6]}
    assert backend.steps[2:] == [("decode", 2)] * 3
