"""Collections are postponed under load, so garbage in reference cycles would build up to a long stall."""

import gc

from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from tests.waiting import wait_until


def requests_in_memory():
    return sum(type(it) is RequestResponseCycle for it in gc.get_objects())


def test_a_speech_request_is_freed_without_a_collection(serve):
    server, body = serve(), {"input": "Hi.", "response_format": "pcm"}
    gc.collect()
    gc.disable()
    try:
        before = requests_in_memory()
        answer = server.request("POST", "/v1/audio/speech", json=body, headers={"Connection": "close"})
        assert answer.status_code == 200
        wait_until(lambda: requests_in_memory() <= before)
    finally:
        gc.enable()
