"""The conversation's items, function calls and written replies, over a real WebSocket."""

import pytest

from tests.pipelines.server.clients import of_type, order, typed
from tests.pipelines.server.test_realtime import BRIEF_REPLY, OPENING, RESPONSE, STAGES, USER_TURN, ask, said

WEATHER = {"type": "function", "name": "weather", "description": "Looks", "parameters": {"type": "object"}}
FUNCTION_CALL = [
    "response.output_item.added",
    "conversation.item.added",
    "deltas",
    "response.function_call_arguments.done",
    "conversation.item.done",
    "response.output_item.done",
]


def create(client, item, **fields):
    client.send("conversation.item.create", item=item, **fields)
    return client.until("conversation.item.done")[-1]


def retrieve(client, item_id):
    client.send("conversation.item.retrieve", item_id=item_id)
    return client.until("conversation.item.retrieved")[-1]["item"]


def delete(client, item_id):
    client.send("conversation.item.delete", item_id=item_id)
    assert client.until("conversation.item.deleted")[-1]["item_id"] == item_id


def result(call, output):
    return {"type": "function_call_output", "call_id": call["call_id"], "output": output}


def respond(client, **response):
    client.send("response.create", response=response)
    return client.until("response.done")


def clock() -> str:
    """Tells"""
    return "noon"


def test_items_go_where_they_are_put_and_may_be_deleted(serve):
    with serve(f"llm.type={STAGES}:ParrotLLM").dial() as client:
        places = [
            create(client, typed(name, id=name), previous_item_id=after)["previous_item_id"]
            for name, after in [("b", None), ("d", None), ("a", "root"), ("c", "b"), ("e", None)]
        ]
        delete(client, "d")
        assert places == [None, "b", None, "b", "d"]
        assert said(respond(client, instructions="")) == "user a b c e"
        for kind, fields, code in [
            ("create", {"item": typed("Lost"), "previous_item_id": "d"}, "item_not_found"),
            ("delete", {"item_id": "d"}, "item_not_found"),
            ("retrieve", {"item_id": "d"}, "item_retrieve_invalid_item_id"),
        ]:
            client.send(f"conversation.item.{kind}", event_id="a:b", **fields)
            error = client.error()
            assert (error["code"], error["event_id"]) == (code, "a:b")


def test_an_item_is_retrieved_as_it_stands_and_may_be_put_back(brief):
    with brief.dial() as client:
        client.speak()
        events = client.until("response.done")
        turn, reply = retrieve(client, events[0]["item_id"]), events[-1]["response"]["output"][0]
        assert turn["content"] == [{"type": "input_audio", "transcript": "What is the weather like today?"}]
        assert retrieve(client, reply["id"]) == reply
        client.send("conversation.item.truncate", item_id=reply["id"], content_index=0, audio_end_ms=43)
        assert retrieve(client, reply["id"])["content"][0]["transcript"] == "It is mild today."
        for item in (turn, reply):
            delete(client, item["id"])
            assert create(client, item)["item"] == retrieve(client, item["id"]) == item


def test_the_item_of_an_active_response_can_be_retrieved_followed_and_deleted(wordy):
    with wordy.dial() as client:
        client.send("response.create")
        item_id = client.until("response.output_audio.delta")[-1]["item_id"]
        assert retrieve(client, item_id)["status"] == "in_progress"
        create(client, typed("Also"), previous_item_id=item_id)
        client.send("conversation.item.delete", item_id=item_id)
        events = client.until("conversation.item.deleted")
    assert events[-2]["response"]["status"] == "cancelled"


def test_a_committed_turn_without_words_can_be_retrieved(serve):
    with serve(f"stt.type={STAGES}:WordlessSTT").dial() as client:
        client.detect(None)
        client.speak()
        client.send("input_audio_buffer.commit")
        client.send("conversation.item.retrieve", item_id=client.until(USER_TURN[-1])[-1]["item_id"])
        assert client.next()["item"]["content"] == [{"type": "input_audio", "transcript": ""}]


def test_a_written_response(brief):
    with brief.dial() as client:
        written = respond(client, output_modalities=["text"])
        assert order(respond(client)) == RESPONSE
        client.update(output_modalities=["text"])
        client.speak()
        answer = client.until("response.done")
    closing = ["response.output_text.done", *RESPONSE[-4:]]
    assert order(written) == order(answer)[len(USER_TURN) :] == [*OPENING, "deltas", *closing]
    assert "".join(event.get("delta", "") for event in written) == BRIEF_REPLY
    assert written[-1]["response"]["output"][0]["content"] == [{"type": "output_text", "text": BRIEF_REPLY}]


def test_a_response_that_reaches_its_token_limit_is_incomplete(brief):
    with brief.dial() as client:
        cut, whole = (respond(client, max_output_tokens=limit)[-1]["response"] for limit in (8, 9))
    assert (cut["status"], cut["status_details"]["reason"]) == ("incomplete", "max_output_tokens")
    assert whole["status"] == "completed"


def test_a_function_call_alone_is_the_first_output_and_its_result_is_told(forecaster):
    with forecaster.dial() as client:
        assert client.update(tools=[WEATHER])["tools"] == [WEATHER]
        client.speak()
        events = client.until("response.done")
        (call,) = events[-1]["response"]["output"]
        added = create(client, result(call, "sunny"))
        client.send("conversation.item.create", item=result(call, "again"))
        assert call["call_id"] in client.error()["message"]
        assert retrieve(client, call["id"]) == call
        client.send("response.create")
        told = client.until("response.output_audio_transcript.delta")[-1]["delta"]

    assert order(events) == [*USER_TURN, "response.created", *FUNCTION_CALL, "response.done"]
    assert (call["name"], call["arguments"], call["status"]) == ("weather", '{"city": "Paris"}', "completed")
    assert of_type(events, "conversation.item.added")[-1]["previous_item_id"] == events[0]["item_id"]
    assert added["previous_item_id"] == call["id"]
    assert told.startswith("It is sunny")


def test_words_come_before_calls_and_each_call_has_its_own_id_and_index(serve):
    with serve(f"llm.type={STAGES}:EagerLLM").dial() as client:
        events = respond(client, tools=[WEATHER, {"name": "news"}], tool_choice="required")
        _, *calls = events[-1]["response"]["output"]
        for call in reversed(calls):
            create(client, result(call, f"no {call['name']}"))
        assert said(respond(client)) == "no news no weather"
    assert said(events).split() == ["required", "weather", "Looks", "object", "news", "object"]
    assert order(events) == [*RESPONSE[:-1], *FUNCTION_CALL * 2, "response.done"]
    assert [event["output_index"] for event in of_type(events, "response.output_item.done")] == [0, 1, 2]
    assert [call["arguments"] for call in calls] == ["{}", "{}"]


@pytest.mark.parametrize(
    ("choice", "words"),
    [("none", "none"), ({"type": "function", "name": "weather"}, "weather weather Looks object")],
)
def test_the_choice_of_tool_reaches_the_llm(serve, choice, words):
    with serve(f"llm.type={STAGES}:EagerLLM").dial() as client:
        assert client.update(tools=[WEATHER], tool_choice=choice)["tool_choice"] == choice
        assert said(respond(client)) == words


def test_a_client_may_restore_a_past_call(serve):
    with serve(f"llm.type={STAGES}:EagerLLM").dial() as client:
        call = {"type": "function_call", "call_id": "old", "name": "weather", "arguments": "{}"}
        assert create(client, call)["item"].items() >= call.items()
        create(client, result(call, "foggy"))
        assert said(respond(client)) == "foggy"


def test_an_interrupted_response_calls_nothing(serve):
    with serve(f"llm.type={STAGES}:EagerLLM", "tts.chars_per_second=0.2").dial() as client:
        client.send("response.create", response={"tools": [WEATHER]})
        client.until("response.output_audio.delta")
        client.speak()
        response = client.until("response.done")[-1]["response"]
    assert (response["status"], [item["type"] for item in response["output"]]) == ("cancelled", ["message"])


def test_the_servers_own_tool_is_hidden_and_its_result_is_a_second_response(serve):
    with serve(f"llm.type={STAGES}:EagerLLM", f"tools.functions={__name__}:clock").dial() as client:
        first, second = ask(client, "Time?"), client.until("response.done")
    (message,) = first[-1]["response"]["output"]
    assert said(second) == "noon"
    assert of_type(second, "conversation.item.added")[0]["previous_item_id"] == message["id"]
