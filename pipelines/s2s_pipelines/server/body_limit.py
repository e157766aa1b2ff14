"""Refuses a request whose body is too large."""

from collections.abc import Mapping

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from s2s.transports.api_errors import error_response

MAX_BODY_BYTES = 2**20


class BodyLimit:
    """Starlette enforces the limit. It answers in plain text, which this turns into an API error."""

    def __init__(self, app: ASGIApp, limits_by_path: Mapping[str, int]) -> None:
        self._app, self._limits_by_path = app, limits_by_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = self._limits_by_path.get(scope["path"], MAX_BODY_BYTES)
        refused = False

        async def send_or_refuse(message: Message) -> None:
            nonlocal refused
            if message.get("status") == 413:
                refused = True
                reason = f"This request's body may hold at most {limit:,} bytes."
                await error_response(413, "request_too_large", reason)(scope, receive, send)
            elif not refused:
                await send(message)

        await RequestBodyLimitMiddleware(self._app, limit)(scope, receive, send_or_refuse)
