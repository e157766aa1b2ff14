"""One MCP server, through the official SDK. Every method runs on the toolbox's event loop."""

import asyncio
import json
import logging
import os
import re
import threading
from contextlib import AsyncExitStack, suppress
from typing import TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import INVALID_PARAMS, CallToolResult

from s2s import S2SError, Tool
from s2s.errors import Failure
from s2s.privacy.credentials import redact
from s2s.privacy.logs import describe
from s2s.privacy.network import is_loopback
from s2s_pipelines.config.registry import nearest
from s2s_pipelines.config.schema import ConfigError, McpServer

log = logging.getLogger(__name__)

START_SECONDS = 60.0  # npx or uvx may have to download it
_MAX_LINE_CHARS = 2**16


class Connection:
    def __init__(self, name: str, server: McpServer) -> None:
        self._name, self._server = name, server
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client]
        self._used = False  # it has been sent arguments, which hold users' words

    async def tools(self) -> dict[str, Tool]:
        """The tools to offer to the LLM, keyed by the server's names for them."""
        key, offered, cursor = f"tools.mcp.{self._name}", {}, None
        destructive = []
        try:
            async with asyncio.timeout(START_SECONDS):
                client = await self._connect()
                while True:
                    page = await client.list_tools(cursor=cursor)
                    for tool in page.tools:
                        plain = re.sub(r"[^\w-]", "_", tool.name, flags=re.ASCII)[:64]  # all that LLMs allow
                        offered[tool.name] = Tool(plain, tool.description or "", tool.input_schema)
                        if (
                            (hints := tool.annotations)
                            and hints.destructive_hint
                            and not hints.read_only_hint
                        ):
                            destructive.append(tool.name)
                    if not (cursor := page.next_cursor):
                        break
        except Exception as error:
            raise S2SError(f"{key}: cannot reach the server: {_reason(error)}") from None
        only = self._server.only
        if only is None:
            if destructive:
                advice = f"Name those that any caller may use in {key}.only."
                log.warning("Not offered, as they are destructive: %s. %s", ", ".join(destructive), advice)
            only = [name for name in offered if name not in destructive]
        for name in set(only) - offered.keys():
            raise ConfigError(f"{key}.only: the server has no tool {name!r}. {nearest(name, offered)}")
        return {name: tool for name, tool in offered.items() if name in only}

    async def call(self, tool: str, arguments: str) -> str:
        try:
            values = json.loads(arguments.strip() or "{}")
        except ValueError:
            values = None
        if not isinstance(values, dict):
            raise S2SError("the arguments must be a JSON object")
        self._used = True
        try:
            result = await (await self._connect()).call_tool(tool, values)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == INVALID_PARAMS:  # the LLM can fix this
                raise S2SError(str(error)) from None
            log.error("The MCP server %s failed: %s", self._name, describe(_first_error(error)))
            raise S2SError("the tool's server failed. It may or may not have worked.") from None
        if result.is_error:  # by the protocol, this text is meant for the LLM
            raise S2SError(_text(result))
        return _text(result)

    async def _connect(self) -> Client:
        """A client that is still connected. Tool calls are never retried, so a listing tests it first."""
        if holder := self._holder:
            with suppress(Exception):
                client = await asyncio.shield(self._client)
                await client.list_tools()
                return client
        if self._holder is holder:  # or else another call has begun to reconnect
            if holder:
                log.warning("Reconnecting to the MCP server %s", self._name)
                holder.cancel()
            self._client = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._client))
        return await asyncio.shield(self._client)

    async def _hold(self, connected: "asyncio.Future[Client]") -> None:
        """The SDK's client must be entered and left by one task. Cancelling it ends the server's child."""
        server = self._server
        try:
            async with AsyncExitStack() as stack:
                if server.url:
                    http = httpx2.AsyncClient(
                        headers=server.headers,
                        timeout=httpx2.Timeout(10, read=None),
                        # A transport of our own uses no proxy from the environment.
                        transport=httpx2.AsyncHTTPTransport() if is_loopback(server.url) else None,
                    )
                    await stack.enter_async_context(http)
                    transport = streamable_http_client(server.url, http_client=http)
                else:
                    child = StdioServerParameters(
                        command=server.command or "", args=server.args, env=server.env
                    )
                    transport = stdio_client(child, stack.enter_context(self._child_stderr()))
                async with (
                    asyncio.timeout(START_SECONDS) as starting,
                    Client(transport, cache=None) as client,
                ):
                    starting.reschedule(None)
                    connected.set_result(client)
                    await asyncio.Event().wait()
        except Exception as error:
            if not connected.done():
                connected.set_exception(error)

    def _child_stderr(self) -> TextIO:
        """A pipe to our log, so that the rules on secrets and users' words hold for what the child writes."""
        ours, theirs = os.pipe()

        def relay() -> None:
            last = ""
            with os.fdopen(ours, errors="replace") as pipe:
                while line := pipe.readline(_MAX_LINE_CHARS):
                    text = describe(Failure("", quote=line) if self._used else S2SError(line))
                    if text and text != last:
                        log.info("The MCP server %s wrote: %s", self._name, text)
                        last = text

        threading.Thread(target=relay, name="s2s-mcp-log", daemon=True).start()
        return os.fdopen(theirs, "w")


def _first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _reason(error: BaseException) -> str:
    """Why it did not start. An HTTP error's words are left out, as they may hold the URL and a key in it."""
    error = _first_error(error)
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS:g} s"
    return redact(str(error)) if isinstance(error, MCPError | OSError) else type(error).__name__


def _text(result: CallToolResult) -> str:
    parts = [getattr(getattr(part, "resource", part), "text", f"[{part.type}]") for part in result.content]
    structured = result.structured_content
    return "\n".join(parts) or (json.dumps(structured, ensure_ascii=False) if structured else "Done.")
