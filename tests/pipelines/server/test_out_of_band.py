"""Responses that read an input of their own, or stay out of the conversation."""

import pytest

from s2s import Text
from tests.pipelines.server.clients import of_type, typed
from tests.pipelines.server.conftest import BRIEF, running
from tests.pipelines.server.stages import ParrotLLM
from tests.pipelines.server.test_realtime import STAGES, ask, said

ASIDE = {"conversation": "none", "output_modalities": ["text"]}


class StallingLLM(ParrotLLM):
    """After the word "stall", it never ends."""

    def process(self, items, job):
        for prompt in items:
            if prompt.messages[-1].text == "stall":
                yield Text("Let me see. Now")
                job.sleep(60)
            yield from super().process([prompt], job)


def unlock() -> None:
    """Unlock the door."""


@pytest.fixture(scope="module")
def parrot():
    stages = [override for override in BRIEF if not override.startswith("llm.")]
    own = [f"llm.type={__name__}:StallingLLM", "conversation.instructions=Rules"]
    with running(*stages, *own, "conversation.history_chars=300") as server:
        yield server


def respond(client, until="response.done", **response):
    client.send("response.create", response=response)
    return client.until(until)


def written(events):
    return events[-1]["response"]["output"][0]["content"][0]["text"]


def test_a_spoken_status_line_reads_only_its_instructions_and_leaves_no_trace(parrot):
    status = {"conversation": "none", "input": [], "tools": [], "tool_choice": "none"}  # as in Open WebUI
    with parrot.dial() as client:
        client.send("conversation.item.create", item=typed("One", id="one"))
        client.until("conversation.item.done")
        events = respond(client, **status, instructions="Say wait", metadata={"status": "working"})
        response = events[-1]["response"]
        assert said(events) == "system Say wait" and of_type(events, "response.output_audio.delta")
        assert (response["conversation_id"], response["metadata"]) == (None, {"status": "working"})
        assert not [event for event in events if event["type"].startswith("conversation.")]
        item_id = response["output"][0]["id"]
        client.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=0)
        assert client.until("conversation.item.truncated")[-1]["item_id"] == item_id
        after = ask(client, "Two")
    assert said(after) == "system Rules user One Two" and after[0]["previous_item_id"] == "one"


def test_input_replaces_the_conversation_for_one_response(parrot):
    with parrot.dial() as client:
        for word in ("One", "Two"):
            client.send("conversation.item.create", item=typed(word, id=word))
        chosen = [{"type": "item_reference", "id": "Two"}, typed("Three")]
        assert written(respond(client, **ASIDE)) == "system Rules user One Two"
        assert written(respond(client, **ASIDE, input=chosen)) == "system Rules user Two Three"
        client.send("response.create", response={"input": [{"type": "item_reference", "id": "Nine"}]})
        assert client.error()["code"] == "item_not_found"
        assert said(respond(client, input=[])) == "system Rules"  # in band, so it is kept
        assert said(ask(client, "Four")) == "system Rules user One Two assistant system Rules user Four"


def test_written_ones_run_beside_the_conversation_up_to_a_limit(parrot):
    stall = ASIDE | {"input": [typed("stall")]}
    with parrot.dial() as client:
        ids = [respond(client, "response.output_text.delta", **stall)[-1]["response_id"] for _ in range(4)]
        client.send("response.create", response=stall)
        assert client.error()["code"] == "conversation_already_has_active_response"
        client.speak()
        assert said(client.until("response.done")) == "system Rules user What is the weather like today?"
        client.send("response.cancel", response_id=ids[1])
        cancelled = client.until("response.done")[-1]["response"]
        assert (cancelled["id"], cancelled["status"]) == (ids[1], "cancelled")
        client.send("conversation.item.create", item=typed("stall"))
        active = respond(client, "response.output_audio.delta")[-1]["response_id"]
        assert written(respond(client, **ASIDE, input=[typed("Mood?")])) == "system Rules user Mood?"
        client.send("response.cancel")
        assert client.until("response.done")[-1]["response"]["id"] == active


def test_a_failed_one_says_so_and_the_call_goes_on(parrot):
    with parrot.dial() as client:
        failed = respond(client, **ASIDE, input=[typed("fail")])[-1]["response"]
        assert failed["status_details"]["error"]["message"].startswith("llm failed")
        assert said(ask(client, "Hello")) == "system Rules user Hello"


@pytest.mark.parametrize("modality", ["text", "audio"])
def test_it_may_call_the_clients_tools_but_not_the_servers(serve, modality):
    server = serve(f"llm.type={STAGES}:EagerLLM", f"tools.functions={__name__}:unlock")
    with server.dial() as client:
        events = respond(client, conversation="none", output_modalities=[modality], tools=[{"name": "mood"}])
    message, call = events[-1]["response"]["output"]
    assert call["name"] == "mood" and "unlock" not in str(message)


def test_a_long_system_item_stays_and_a_forgotten_item_can_be_deleted(parrot):
    notes = "Note. " * 60  # more than the history's limit
    with parrot.dial() as client:
        client.send("conversation.item.create", item=typed(notes, role="system", id="notes"))
        for number in range(8):
            client.send("conversation.item.create", item=typed(f"Turn {number}. " * 15, id=f"turn{number}"))
        prompt = written(respond(client, **ASIDE))
        assert notes.strip() in prompt and "Turn 0" not in prompt
        for item_id in ("notes", "turn0"):
            client.send("conversation.item.delete", item_id=item_id)
            assert client.until("conversation.item.deleted")[-1]["item_id"] == item_id
        client.send("conversation.item.delete", item_id="turn0")
        assert client.error()["code"] == "item_not_found"
