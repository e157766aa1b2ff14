"""The check must fail each kind of bad handler, and name what is wrong."""

import threading

import pytest

from s2s import Audio, Handler, Speech, Text, Transcript
from s2s.testing import check_handler
from tests.fakes import quiet


class Does(Handler):
    def __init__(self, process):
        self._process = process
        self.kept, self.lock, self.over = [], threading.Lock(), threading.Event()

    def process(self, items, job):
        return self._process(self, items, job)


def copies(self, items, job):
    yield from items


def remembers(self, items, job):
    self.kept.append(None)
    yield from (Text(f"{item.text} {len(self.kept)}") for item in items)


def buffers_on_self(self, items, job):
    self.kept = []
    for item in items:
        self.kept.append(item)
    yield Transcript(str(sum(audio.seconds for audio in self.kept)))


def holds_a_lock(self, items, job):
    with self.lock:
        yield from items


def cancels_everyone(self, items, job):
    self.stopped = False
    job.on_cancel(lambda: setattr(self, "stopped", True))
    yield from (item for item in items if not self.stopped)


def ignores_a_cancel(self, items, job):
    try:
        yield from items
    finally:
        if job.cancelled:
            self.over.wait()


def leaks_a_thread(self, items, job):
    threading.Thread(target=self.over.wait).start()
    yield from items


def leaks_a_file_on_a_cancel(self, items, job):
    self.kept.append(file := open(__file__))  # noqa: SIM115, PTH123
    yield from items
    if not job.cancelled:
        file.close()


def keeps_its_jobs(self, items, job):
    self.kept.append(job)
    yield from items


def scales_in_place(self, items, job):
    for audio in items:
        audio.samples[:] *= 2
        yield audio


@pytest.mark.parametrize(
    ("process", "stage", "complaint"),
    [
        (remembers, "after_llm", "share state.*after another"),
        (buffers_on_self, "stt", "share state"),
        (holds_a_lock, "after_llm", "lock held"),
        (cancels_everyone, "after_llm", "another was cancelled"),
        (ignores_a_cancel, "after_llm", "did not end"),
        (leaks_a_thread, "after_llm", "threads running"),
        (leaks_a_file_on_a_cancel, "after_llm", "files or sockets"),
        (keeps_its_jobs, "after_llm", "keeps its jobs"),
        (scales_in_place, "after_tts", "changed its input"),
        (copies, "stt", "must yield Transcript"),
        (lambda _, items, job: (quiet(1) for _ in items), "tts", "each Text"),
        (lambda _, items, job: (Speech(Audio(a.samples[1:], a.rate), 0) for a in items), "vad", "joined"),
    ],
)
def test_a_bad_handler_is_told_what_is_wrong(process, stage, complaint):
    handler = Does(process)
    waits_it_out = process.__name__.startswith(("holds", "ignores", "leaks", "keeps"))
    try:
        with pytest.raises(AssertionError, match=complaint):
            check_handler(handler, stage, timeout=0.5 if waits_it_out else 30)
    finally:
        handler.over.set()
        for kept in handler.kept:
            getattr(kept, "close", int)()


@pytest.mark.parametrize("stage", ["before_vad", "after_stt", "before_llm", "after_llm", "after_tts"])
def test_a_good_handler_passes_in_every_place(stage):
    check_handler(Does(copies), stage)


def test_a_random_handler_passes_if_it_says_so():
    check_handler(Does(remembers), "after_llm", repeatable=False)
