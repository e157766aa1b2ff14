"""OpenAI's Python SDK, unmodified."""

import base64
import json

import httpx2
import openai

from tests.fakes import quiet, tone
from tests.pipelines.server.clients import checked, encoded
from tests.pipelines.server.test_items import WEATHER


def test_it_holds_a_spoken_turn_a_tool_call_and_an_interruption_on_a_client_secret(forecaster):
    address = f"127.0.0.1:{forecaster.port}/v1"
    backend = openai.OpenAI(
        api_key="unused", base_url=f"http://{address}", http_client=httpx2.Client(trust_env=False)
    )
    secret = backend.realtime.client_secrets.create(session={"type": "realtime", "tools": [WEATHER]})
    sdk = backend.with_options(api_key=secret.value, websocket_base_url=f"ws://{address}")
    with sdk.realtime.connect(
        model="gpt-realtime", websocket_connection_options={"proxy": None}
    ) as connection:

        def speak():
            connection.input_audio_buffer.append(audio=encoded(tone(0.5, 24_000)))
            connection.input_audio_buffer.append(audio=encoded(quiet(3, 24_000)))

        def wait_for(kind):
            event = next(event for event in connection if checked(event.to_json())["type"] in (kind, "error"))
            assert event.type == kind
            return event

        audio = {"input": {"turn_detection": {"type": "server_vad"}}, "output": {"voice": "marin"}}
        connection.session.update(session={"type": "realtime", "instructions": "Be brief.", "audio": audio})
        assert wait_for("session.updated").session.instructions == "Be brief."
        speak()
        heard = wait_for("conversation.item.input_audio_transcription.completed")
        assert heard.transcript == "What is the weather like today?"

        (call,) = wait_for("response.done").response.output
        assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
        connection.conversation.item.create(
            item={"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
        )
        connection.response.create()
        assert wait_for("response.output_audio_transcript.delta").delta.startswith("It is sunny")
        assert any(base64.b64decode(wait_for("response.output_audio.delta").delta))

        speak()
        assert wait_for("response.done").response.status_details.reason == "turn_detected"
        assert wait_for("response.done").response.output[0].content[0].transcript == "Fine."
