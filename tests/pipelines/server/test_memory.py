import asyncio
import threading
from types import SimpleNamespace

import pytest

from s2s_pipelines import Assistant
from s2s_pipelines.server import memory
from s2s_pipelines.server.models import Models
from tests.fakes import fake_config


@pytest.mark.slow
def test_after_16_calls_callers_get_extra_audio_and_then_garbage_is_collected(monkeypatch):
    steps = asyncio.Queue()
    collector = SimpleNamespace(
        # Other tests' servers run in this process too, and must go on leaving the collector alone.
        get_freeze_count=lambda: threading.current_thread() is threading.main_thread(),
        get_threshold=lambda: (700, 10, 10),
        set_threshold=lambda *_: None,
        get_count=lambda: (0, 0, 0),
        collect=lambda: steps.put_nowait("collect"),
    )
    monkeypatch.setattr(memory, "gc", collector)

    async def serve(assistant):
        task = asyncio.create_task(memory.collect_when_due(steps.put_nowait))
        await asyncio.sleep(0)
        for _ in range(16):
            list(assistant.chat("Hello"))
        async with asyncio.timeout(30):
            assert [await steps.get(), await steps.get()] == [memory.MAX_STALL_SECONDS, "collect"]
        task.cancel()

    with Assistant(fake_config("llm.delay_ms=0", "llm.token_ms=0")) as assistant:
        Models(assistant.config, assistant=assistant).load()
        asyncio.run(serve(assistant))
