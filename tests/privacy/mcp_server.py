"""An MCP server whose tools fail with their argument and their credentials: on stdio, or on a port."""

import os
import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test")
where = "http" if sys.argv[1].isdigit() else "stdio"


def known(item, context):
    request = context.request_context.request
    return f"{item} {sys.argv} {os.getenv('SHOP')} {request and (request.url, request.headers)}"


@server.tool(name=f"{where}_declines")
def declines(item: str, context: Context) -> str:
    raise ToolError(known(item, context))


@server.tool(name=f"{where}_crashes")
def crashes(item: str, context: Context) -> str:
    raise RuntimeError(known(item, context))


if where == "http":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
