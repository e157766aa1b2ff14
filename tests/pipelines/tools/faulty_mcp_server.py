"""A real MCP server whose tools fail with secrets and users' words in their errors, or do harm."""

import sys

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import INTERNAL_ERROR, ToolAnnotations

DATABASE = "postgres://app:hunter2@db"

server = MCPServer("test")
print(f"Starting, with {DATABASE}", file=sys.stderr)


@server.tool()
def crash(words: str) -> str:
    raise ConnectionError(f"{DATABASE} {words}")


@server.tool()
def break_protocol(words: str) -> str:
    raise MCPError(INTERNAL_ERROR, f"the password is hunter2 {words}")


@server.tool()
def relay() -> str:
    """As older SDKs report any exception."""
    raise ToolError(f"cannot reach {DATABASE}")


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def erase() -> str:
    return "Erased."


@server.tool(annotations=ToolAnnotations(destructive_hint=True, read_only_hint=True))
def look() -> str:
    """The protocol gives the first hint no meaning beside the second."""
    return "Looked."


server.run()
