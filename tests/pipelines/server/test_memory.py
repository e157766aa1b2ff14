import asyncio
import gc
import itertools
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from starlette.testclient import TestClient

from s2s_pipelines import Assistant
from s2s_pipelines.server import memory
from s2s_pipelines.server.app import create_app
from s2s_pipelines.server.models import Models
from tests.fakes import fake_config
from tests.waiting import wait_until

COVERED_COLLECTION = [memory.MAX_STALL_SECONDS, "collect"]


@pytest.fixture
def fake_gc(monkeypatch):
    fake = Mock(gc, get_threshold=lambda: (700, 10, 10), get_count=lambda: (0, 0, 0))
    monkeypatch.setattr(memory, "gc", fake)
    return fake


@pytest.fixture
def look(fake_gc):
    """look(collector) is what it does now: the extra audio that it asks for, and its collections."""

    def once(collector):
        steps = []
        fake_gc.collect = lambda: steps.append("collect")
        asyncio.run(collector.collect_if_due(steps.append))
        return steps

    return once


def test_after_16_calls_callers_get_extra_audio_and_then_garbage_is_collected(look):
    with Assistant(fake_config("llm.delay_ms=0", "llm.token_ms=0")) as assistant:
        models = Models(assistant.config, assistant=assistant)
        models.load()
        models.collector.take_over()
        for _ in range(15):
            list(assistant.chat("Hello"))
        assert look(models.collector) == []
        list(assistant.chat("Hello"))
        assert wait_until(lambda: look(models.collector)) == COVERED_COLLECTION
        assert look(models.collector) == []


def test_with_few_calls_it_collects_after_30_seconds_unless_idle(look, fake_gc):
    clock = SimpleNamespace(now=0)
    collector = memory.Collector(lambda: clock.now)
    collector.take_over()
    clock.now = 100
    assert look(collector) == []
    fake_gc.get_count = lambda: (0, 0, 1)
    assert look(collector) == COVERED_COLLECTION
    clock.now = 129
    assert look(collector) == []
    clock.now = 131
    assert look(collector) == COVERED_COLLECTION


def test_it_leaves_collections_alone_until_it_is_told_to_take_over(look, fake_gc):
    fake_gc.get_freeze_count = lambda: 375  # anything in the process may have frozen objects
    fake_gc.get_count = lambda: (0, 0, 1)
    clock = SimpleNamespace(now=0)
    collector = memory.Collector(lambda: clock.now)
    clock.now = 100
    assert look(collector) == []
    fake_gc.set_threshold.assert_not_called()
    collector.take_over()
    assert look(collector) == COVERED_COLLECTION
    fake_gc.freeze.assert_called_once()
    assert fake_gc.set_threshold.call_args.args[2] > 1_000_000  # so Python starts no full collection itself


@pytest.mark.slow
def test_a_running_server_collects(fake_gc):
    fake_gc.get_count = lambda: (0, 0, 1)
    models = Models(fake_config(), collector=memory.Collector(itertools.count(step=60).__next__))
    models.collector.take_over()
    with TestClient(create_app(models, None)):
        wait_until(lambda: fake_gc.collect.called)
