"""`Assistant.serve()` inside a program."""

import asyncio
import logging
import re

import pytest

from s2s import S2SError
from s2s_pipelines import Assistant
from tests.fakes import fake_config
from tests.pipelines.server.clients import PATIENCE, Server
from tests.waiting import wait_until


@pytest.fixture
def assistant():
    with Assistant(fake_config("server.port=0")) as made:
        yield made


def test_in_an_event_loop_it_names_the_way_that_works(assistant):
    async def main():
        assistant.serve()

    with pytest.raises(S2SError, match=r"asyncio\.to_thread\(assistant\.serve\)"):
        asyncio.run(main())


@pytest.mark.slow
def test_it_serves_from_a_thread_and_returns_once_the_assistant_is_closed(assistant, caplog):
    caplog.set_level(logging.INFO)

    def call_and_close():
        with assistant:
            server = Server(int(wait_until(lambda: re.search(r"Talk at \S+:(\d+)", caplog.text))[1]))
            with server.dial() as client:
                client.speak()
                client.until("response.output_audio.delta")
                assistant.close()

    async def main():
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(asyncio.to_thread(assistant.serve), asyncio.to_thread(call_and_close))

    asyncio.run(main())
    with pytest.raises(S2SError, match="closed"):
        assistant.serve()
