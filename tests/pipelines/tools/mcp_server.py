"""A real MCP server: on stdio, or on the loopback port that it is given."""

import os
import sys
import threading
import time

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
def add(a: int, b: int) -> str:
    """Add two numbers."""
    return f"That makes {a + b}."


@server.tool(name="process.id")
def pid() -> int:
    return os.getpid()


@server.tool()
def secret(context: Context) -> str:
    request = context.request_context.request
    return request.headers["x-secret"] if request else f"{os.getenv('SECRET')} {os.getenv('S2S_API_KEY')}"


@server.tool()
def picture() -> list:
    return ["A cat:", Image(data=b"cat", format="png")]


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
def crash(record: str) -> str:
    with open(record, "a") as file:  # noqa: PTH123
        file.write("ran\n")
    os._exit(1)


@server.tool()
def linger() -> str:
    """It then outlives its input."""
    threading.Thread(target=time.sleep, args=(60,), daemon=False).start()
    return "Lingering."


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
