"""The scheduler and the loop, over a backend that records its steps instead of computing tensors."""

import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s_handlers._engine import EngineError
from s2s_handlers._engine.common.config import PAGE_SIZE
from s2s_handlers._engine.messages import Cancel, Submit
from s2s_handlers._engine.models.qwen3_tts.backend import Limits
from s2s_handlers._engine.models.qwen3_tts.messages import READ_AHEAD_FRAMES, Append, Pace, Request
from s2s_handlers._engine.models.qwen3_tts.network.config import Ids
from s2s_handlers._engine.models.qwen3_tts.network.prompt import Prompt
from s2s_handlers._engine.models.qwen3_tts.profiles import Profile
from s2s_handlers._engine.models.qwen3_tts.runner import MAX_STREAMS_FOR_RUN_AHEAD, SpeechRunner
from s2s_handlers._engine.models.qwen3_tts.scheduler import MAX_STREAMS_FOR_SOLO_STEP
from s2s_handlers._engine.models.qwen3_tts.sequence import PENDING_FRAME
from tests.handlers.qwen3.engine import crowd

IDS = Ids(*range(3000, 3010))
ROOMY = Limits(streams=64, batch_rows=32, batch_frames=8, pages=256)


class FakeBackend:
    """A frame is a hash of the sequence's pages, and its one sample is its position in the codec."""

    config = SimpleNamespace(ids=IDS)

    def __init__(self, limits=ROOMY, end_at=None, fault_at=None):
        self.limits, self.end_at, self.fault_at = limits, end_at, fault_at
        self.pending = None
        self.pool, self.num_decoded, self.steps = {}, {}, []

    def known(self, ids):
        return tuple(self.pending[PENDING_FRAME.index(it)] if it in PENDING_FRAME else it for it in ids)

    def open(self, seq):
        self.num_decoded[seq.slot] = 0
        return 0

    def run_talker(self, batch):
        self.steps.append(("talker", {seq.stream: count for seq, count in batch}))
        assert 0 < sum(count for _, count in batch) <= self.limits.batch_rows
        for seq, count in batch:
            for at in range(seq.num_computed, seq.num_computed + count):
                self.pool[seq.pages[at // PAGE_SIZE], at % PAGE_SIZE] = self.known(seq.inputs[at])

    def run_code_predictor(self, rows):
        self.steps.append(("predictor", {seq.stream: 1 for seq in rows}))
        frames = []
        for seq in rows:
            known = tuple(
                self.pool[seq.pages[at // PAGE_SIZE], at % PAGE_SIZE] for at in range(seq.num_computed)
            )
            frame = [hash(known) % 2048, int(seq.rng.integers(2048)), known[-1][0], *[0] * 13]
            if self.end_at is not None and seq.may_end and seq.num_generated >= self.end_at:
                frame[0] = IDS.end
            frames.append([-1] * 16 if (seq.stream, seq.num_generated) == self.fault_at else frame)
        return np.array(frames)

    def run_codec(self, batch):
        self.steps.append(("codec", {seq.stream: count for seq, count in batch}))
        assert 0 < sum(count for _, count in batch) <= self.limits.batch_frames
        positions = []
        for seq, count in batch:
            assert self.num_decoded[seq.slot] == seq.num_decoded <= len(seq.frames) - count
            assert all(map(self.known, seq.frames))
            positions += range(seq.num_decoded, seq.num_decoded + count)
            self.num_decoded[seq.slot] += count
        return np.array(positions, np.float32)[:, None]


class RunAheadBackend(FakeBackend):
    def run_code_predictor(self, rows):
        assert self.pending is None
        return super().run_code_predictor(rows)

    def start_code_predictor(self, seq):
        def wait():
            self.steps.append(("wait", {}))
            self.pending = None
            return frames

        frames = self.run_code_predictor([seq])
        self.pending = frames[0].tolist()
        return wait


def request(rows=10, reference=0, queued=(), **fields):
    frames = np.ones((reference, 16), np.int64) if reference else None
    prompt = Prompt([[token, *[-1] * 16] for token in range(rows)], queued, rows, reference=frames)
    return Request(prompt, **{"seed": 0, "max_frames": 20, **fields})


class Rig:
    def __init__(self, backend=None):
        self.now, self.backend = 0.0, backend or FakeBackend()
        self.runner = SpeechRunner(self.backend, Profile(), lambda: self.now)
        self.take = self.runner.take

    def step(self):
        return crowd.advance(self.runner, self.now)

    def run(self, until=lambda outputs: False):
        self.backend.steps.clear()
        outputs = []
        while not until(outputs) and (more := self.step()) is not None:
            outputs += more
        return outputs


def frames_in(outputs):
    return [frame for output in outputs for frame in output.codes]


@pytest.mark.parametrize(
    ("schedule", "sizes"), [(None, [2, 2, 4, 8, 8, 6]), ((1, 12), [1, 12, 12, 5]), ((128,), [30])]
)
def test_chunks_follow_their_schedule_even_past_the_codecs_batch(schedule, sizes):
    (heard,) = crowd.run(FakeBackend(), [request(max_frames=30, chunk_frames=schedule)])
    assert [len(chunk) for chunk in heard.chunks] == sizes
    assert heard.stop == "max_frames"


@pytest.mark.parametrize("end_at", [3, 4])
def test_the_end_code_makes_no_frame_and_loses_none(end_at):
    (heard,) = crowd.run(FakeBackend(end_at=end_at), [request()])
    assert (heard.samples.tolist(), heard.stop) == (list(range(end_at)), "end")


def test_reference_frames_go_through_the_codec_unheard():
    (heard,) = crowd.run(FakeBackend(), [request(reference=19, max_frames=5)])
    assert [chunk.tolist() for chunk in heard.chunks] == [[19, 20], [21, 22], [23]]


@pytest.mark.parametrize("others", [1, MAX_STREAMS_FOR_SOLO_STEP])
def test_a_new_stream_goes_first_and_others_join_its_batch_only_when_there_are_many(others):
    rig = Rig(FakeBackend(replace(ROOMY, batch_rows=512, batch_frames=512)))
    for stream in range(others):
        rig.take(Submit(stream, request(max_frames=200, chunk_frames=(8, 1))))
    rig.run(until=bool)
    rig.take(Submit(99, request()))
    assert rig.run(until=bool)[0].stream == 99
    others_in_batch = dict.fromkeys(range(others), 1) if others > 1 else {}
    frame = [("talker", {99: 1, **others_in_batch}), ("predictor", {99: 1, **others_in_batch})]
    assert rig.backend.steps == [
        ("talker", {99: 10, **others_in_batch}),
        frame[1],
        *frame,
        ("codec", {99: 2, **others_in_batch}),
    ]


@pytest.mark.parametrize("others", [MAX_STREAMS_FOR_RUN_AHEAD - 1, MAX_STREAMS_FOR_RUN_AHEAD])
def test_on_a_quiet_device_the_steps_to_first_audio_are_launched_one_ahead(others):
    rig = Rig(RunAheadBackend())
    for stream in range(others):
        rig.take(Submit(stream, request(queued=(), live=True)))
    rig.run()
    rig.take(Submit(99, request()))
    (first,) = rig.run(until=bool)
    steps = (
        "talker predictor talker wait predictor codec wait"
        if others < MAX_STREAMS_FOR_RUN_AHEAD
        else "talker predictor talker predictor codec"
    )
    assert [kind for kind, _ in rig.backend.steps] == steps.split()
    assert first.codes == crowd.run(FakeBackend(), [request()])[0].codes[:2]


@pytest.mark.parametrize("frames", [1, 2, 9])
@pytest.mark.parametrize("fault", [0, 1])
def test_nan_in_a_frame_that_was_run_ahead_of_is_never_heard(frames, fault):
    broken, after = crowd.run(
        RunAheadBackend(replace(ROOMY, streams=1), fault_at=(0, min(fault, frames - 1))),
        [request(max_frames=frames), request()],
    )
    assert isinstance(broken.stop, EngineError) and not broken.chunks
    assert after.codes == crowd.run(FakeBackend(), [request()])[0].codes


def test_a_stream_that_is_ahead_is_decoded_before_newer_ones_generate_more():
    rig = Rig()
    rig.take(Submit(0, request(max_frames=200, chunk_frames=(40, 1))))
    rig.run(until=bool)
    rig.take(Submit(1, request(max_frames=200, chunk_frames=(8, 100))))
    rig.run(until=bool)
    assert rig.run(until=bool)[0].stream == 0
    assert [kind for kind, _ in rig.backend.steps] == ["talker", "predictor", "codec"]


@pytest.mark.parametrize("by_deadline", [False, True])
def test_a_stream_about_to_underrun_goes_before_a_new_one(by_deadline):
    rig = Rig()
    rig.take(Submit(0, request(max_frames=200, chunk_frames=(8, 1))))
    rig.run(until=bool)
    if by_deadline:
        rig.take(Pace(0, 8, playback_start=-0.6))
    else:
        rig.now = 0.6
    rig.take(Submit(1, request(rows=500)))
    assert rig.run(until=bool)[0].stream == 0
    assert len(rig.backend.steps) == 3


def test_a_cancelled_stream_is_in_no_further_step_and_its_slot_is_reused():
    rig = Rig(FakeBackend(replace(ROOMY, streams=1, pages=1)))
    rig.take(Submit(0, request()))
    rig.step()
    for command in (Cancel(0), Cancel(0), Append(0, (1,), True), Pace(0, 1, 0.0), Submit(1, request())):
        rig.take(command)
    assert frames_in(rig.run()) == crowd.run(FakeBackend(), [request()])[0].codes
    assert all(list(rows) == [1] for _, rows in rig.backend.steps)


def test_live_text_that_comes_after_a_step_run_ahead_joins_the_right_frame():
    rig = Rig(RunAheadBackend())
    rig.take(Submit(0, request(live=True, max_frames=4)))
    outputs = rig.run()
    rig.take(Append(0, (70,), final=True))
    whole = request(queued=(70, IDS.text_end), max_frames=4)
    assert frames_in(outputs + rig.run()) == crowd.run(FakeBackend(), [whole])[0].codes


def test_live_text_pauses_the_talker_and_bans_the_end_until_it_is_fed():
    rig = Rig(FakeBackend(end_at=0))
    rig.take(Submit(0, request(queued=(70, 71), live=True)))
    assert [frame[2] for frame in frames_in(rig.run())] == [9, 70, 71]
    rig.take(Append(0, (72,), final=False))
    assert [frame[2] for frame in frames_in(rig.run())] == [72]
    rig.take(Append(0, (73,), final=True))
    outputs = rig.run()
    assert [frame[2] for frame in frames_in(outputs)][:1] == [73]
    assert outputs[-1].stop == "end"


def test_a_stream_that_is_not_read_pauses_until_it_is():
    rig = Rig()
    rig.take(Submit(0, request(max_frames=READ_AHEAD_FRAMES + 9)))
    assert len(frames_in(rig.run())) == READ_AHEAD_FRAMES
    rig.take(Pace(0, 100, None))
    assert len(frames_in(rig.run())) == 9


def test_the_loop_leaves_no_garbage_as_its_process_collects_none_under_load():
    gc.disable()
    try:
        rig = Rig(FakeBackend(replace(ROOMY, pages=2), fault_at=(0, 5)))
        for stream in range(4):
            rig.take(Submit(stream, request()))
        rows = [weakref.ref(seq) for seq in rig.runner.sequences.values()]
        rig.run(until=bool)
        rig.take(Cancel(1))
        rig.run()
        assert [seq() for seq in rows] == [None] * 4
    finally:
        gc.enable()


def test_nan_fails_its_own_stream_only():
    broken, whole = crowd.run(FakeBackend(fault_at=(0, 5)), [request(), request()])
    assert isinstance(broken.stop, EngineError)
    assert len(whole.codes) == 20


def test_a_stream_stops_at_the_end_of_the_context():
    (heard,) = crowd.run(FakeBackend(replace(ROOMY, pages=1)), [request(max_frames=999)])
    assert (len(heard.codes), heard.stop) == (PAGE_SIZE - 10, "max_frames")


@settings(max_examples=40)
@given(
    shapes=st.lists(
        st.tuples(st.integers(1, 120), st.integers(0, 12), st.integers(1, 70)), min_size=2, max_size=7
    ),
    limits=st.builds(Limits, st.integers(1, 6), st.integers(1, 40), st.integers(1, 9), st.integers(3, 6)),
    gap=st.integers(0, 9),
    cancel=st.dictionaries(st.integers(0, 6), st.integers(0, 30), max_size=2),
    backend_type=st.sampled_from([FakeBackend, RunAheadBackend]),
    chunks=st.sampled_from([(1,), (2, 2, 4, 8), (4,)]),
)
def test_a_crowd_changes_nothing_even_when_pages_run_out(shapes, limits, gap, cancel, backend_type, chunks):
    requests = [
        request(rows, reference, (seed, seed), max_frames=frames, seed=seed)
        for seed, (rows, reference, frames) in enumerate(shapes)
    ]
    for index, heard in enumerate(crowd.run(backend_type(limits), requests, gap, cancel, chunks)):
        (alone,) = crowd.run(FakeBackend(), [requests[index]])
        assert heard.codes == (alone.codes[: len(heard.codes)] if index in cancel else alone.codes)


def test_sixty_streams_stay_smooth_on_a_gpu_that_is_only_just_fast_enough():
    """Steps cost 20 ms for 60 rows and the codec 0.5 ms a frame: 70 of each 80 ms, once all are in."""
    rig, origins, heard = Rig(FakeBackend(Limits(64, 128, 16, 999))), {}, dict.fromkeys(range(60), 0)
    waiting = list(range(60))
    while waiting or rig.runner.sequences:
        if waiting and rig.now >= waiting[0] * 0.1:
            rig.take(Submit(waiting.pop(0), request(max_frames=100)))
        if (outputs := rig.step()) is None:
            rig.now += 0.001
            continue
        kind, rows = rig.backend.steps[-1]
        rig.now += 0.0005 * sum(rows.values()) if kind == "codec" else 0.02
        for output in outputs:
            assert rig.now <= origins.setdefault(output.stream, rig.now) + heard[output.stream] * 0.08
            heard[output.stream] += len(output.codes)
    assert set(heard.values()) == {100}
