import asyncio
import threading

from s2s.jobs.event_loop import BackgroundLoop


def test_stopping_cancels_tasks_and_lets_them_clean_up():
    loop, started, cleaned = BackgroundLoop("test"), threading.Event(), []

    async def work():
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    loop.submit(work())
    assert started.wait(5)
    loop.stop()
    loop.join(5)
    assert cleaned
    loop.stop()  # closing twice is harmless


def test_a_blocked_loop_holds_up_neither_a_new_task_nor_the_close():
    loop, unblocked = BackgroundLoop("test"), threading.Event()
    loop.call_soon(unblocked.wait)
    task = loop.submit(asyncio.sleep(0))
    loop.stop()
    loop.join(0.01)
    assert not task.done()
    unblocked.set()
    loop.join(5)
