"""Streamed chat completions from Ollama, llama.cpp, vLLM, OpenAI and the like."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any

from pydantic import Field

from s2s import Job, Prompt, Text, ToolCall, TooLong, Usage
from s2s_handlers._openai import OPENAI, BaseUrl, Refused, RemoteHandler, Seconds, Server, explanation
from s2s_handlers.llm._ollama import Ollama
from s2s_handlers.llm._wire import message_fields, tool_fields

PATH = "chat/completions"
_CUT_TOOL_CALL = "max_tokens cut a tool call short"
_USUAL_REPLY_TOKENS = 512
_OPENAI_CONTEXT = 100_000  # it lists none; its chat models have at least this
_CONTEXT_FIELDS = ("max_model_len", "context_length", "context_window")  # vLLM, OpenRouter, Groq
_CONTEXT_EXCEEDED = re.compile(r"context_length_exceeded|exceed_context_size|maximum context length")


class OpenAILLM(RemoteHandler[Prompt, Text | ToolCall | Usage]):
    def __init__(
        self,
        model: str,
        base_url: BaseUrl = OPENAI,
        api_key: str | None = None,
        max_tokens: Annotated[int, Field(ge=1)] | None = None,
        temperature: Annotated[float, Field(ge=0, le=2)] | None = None,
        timeout: Seconds = 30,
        extra_body: dict[str, Any] | None = None,
        context: Annotated[int, Field(ge=256)] | None = None,
    ) -> None:
        self._fixed = {"model": model, "temperature": temperature, "stream_options": {"include_usage": True}}
        self._extra = extra_body or {}
        self._max_tokens = max_tokens
        # OpenAI's newer models refuse the old name, and many other servers know no other.
        renamed = re.match(r"https://[^/]*\bopenai\.(azure\.)?com\b", base_url)
        self._limit_key = "max_completion_tokens" if renamed else "max_tokens"
        self._server = Server(base_url, api_key, timeout)
        listing = self._server.greet()
        context = (
            context or listed_context(listing, model) or (_OPENAI_CONTEXT if base_url == OPENAI else None)
        )
        if context:
            self.context_tokens = context - min(max_tokens or _USUAL_REPLY_TOKENS, context // 2)
        is_ollama = re.search(rb'"owned_by": ?"library"', listing) or ":11434" in base_url
        self._ollama = Ollama(self._server, model) if is_ollama else None
        self.prepare(Prompt(()), Job())

    @property
    def ready(self) -> bool:
        return not (self._server.loading or (self._ollama and self._ollama.loading))

    def prepare(self, item: Prompt, job: Job) -> None:
        if self._ollama:
            self._ollama.wake(job)

    def process(self, items: Iterator[Prompt], job: Job) -> Iterator[Text | ToolCall | Usage]:
        for prompt in items:
            self.prepare(prompt, job)
            request = (
                self._fixed | {self._limit_key: job.settings.max_tokens or self._max_tokens} | self._extra
            )
            request = {key: value for key, value in request.items() if value is not None}
            request["messages"] = [message_fields(message) for message in prompt.messages]
            request |= offer(prompt, job.settings.tool_choice)
            with closing(self._server.request("POST", PATH, job, json=request | {"stream": True})) as body:
                try:
                    yield from self._reply(events(body), job)
                except Refused as error:
                    if _CONTEXT_EXCEEDED.search(f"{error.code} {error.quote}") and mostly_question(prompt):
                        raise TooLong(str(error)) from None
                    raise

    def _reply(self, stream: Iterator[bytes], job: Job) -> Iterator[Text | ToolCall | Usage]:
        finished, incomplete, usage = False, False, None
        calls: list[tuple[int | None, ToolCall]] = []
        for data in stream:  # to its very end, or the connection could not be used again
            job.keep_alive()  # reasoning and tool calls yield nothing for a while
            if data == b"[DONE]":
                finished = True
                continue
            try:
                event = json.loads(data)
                if event.get("error"):
                    raise self._server.fault(PATH, "failed.", explanation(data), "its server failed")
                choice = (event.get("choices") or [{}])[0]
                text = spoken(delta := choice.get("delta") or {})
                for fragment in delta.get("tool_calls") or ():
                    gather(calls, fragment)
                incomplete = incomplete or choice.get("finish_reason") == "length"
                if calls and incomplete:
                    raise self._server.fault(
                        PATH, "reached max_tokens within a tool call.", kind=_CUT_TOOL_CALL
                    )
                finished = finished or bool(choice.get("finish_reason"))
                if counts := event.get("usage"):
                    usage = Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
            except (ValueError, AttributeError, TypeError, KeyError):
                raise self._server.fault(PATH, "sent an unreadable event.", repr(data)) from None
            if text:
                yield Text(text)
        if job.cancelled:
            return
        if not finished:
            raise self._server.fault(PATH, "did not stream a whole reply.")
        yield from (replace(call, arguments=call.arguments or "{}") for _, call in calls)
        if usage or incomplete:
            yield replace(usage or Usage(0, 0), incomplete=incomplete)


def listed_context(listing: bytes, model: str) -> int | None:
    """The model's context in tokens, if the server's list of models gives it."""
    with suppress(ValueError, TypeError, KeyError, AttributeError, StopIteration):
        entry = next(entry for entry in json.loads(listing)["data"] if entry["id"] == model)
        return next(int(entry[field]) for field in _CONTEXT_FIELDS if entry.get(field))
    return None


def mostly_question(prompt: Prompt) -> bool:
    question = next((message.text for message in reversed(prompt.messages) if message.role == "user"), "")
    return 2 * len(question) > sum(len(message.text) for message in prompt.messages)


def offer(prompt: Prompt, choice: str) -> dict[str, Any]:
    # Not every server can be told a tool by name, but offering only that one comes to the same.
    tools = [tool for tool in prompt.tools if tool.name == choice] or prompt.tools
    if not tools or choice == "none":
        return {}
    return {"tools": [tool_fields(tool) for tool in tools]} | (
        {} if choice == "auto" else {"tool_choice": "required"}
    )


def gather(calls: list[tuple[int | None, ToolCall]], fragment: dict[str, Any]) -> None:
    """Add a fragment to its call. Some servers give every call the same index, or none, and a new id."""
    index, call_id, function = fragment.get("index"), fragment.get("id") or "", fragment.get("function") or {}
    name, more = function.get("name") or "", function.get("arguments") or ""
    more = more if isinstance(more, str) else json.dumps(more)
    for place, (known, call) in reversed(list(enumerate(calls))):
        if known == index and call_id in ("", call.id):
            calls[place] = index, ToolCall(call.name or name, call.arguments + more, call.id)
            return
    calls.append((index, ToolCall(name, more, call_id)))


def spoken(delta: dict[str, Any]) -> str:
    """A delta's words. Reasoning comes in other fields, or in parts of another type."""
    content = delta.get("content") or delta.get("refusal") or ""
    return content if isinstance(content, str) else "".join(p["text"] for p in content if p["type"] == "text")


def events(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event."""
    rest, data = b"", []
    for chunk in chain(chunks, [b"\n\n"]):
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip():
                if any(data):
                    yield b"\n".join(data)
                data = []
