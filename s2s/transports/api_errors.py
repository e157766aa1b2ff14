"""Errors in the shape that OpenAI's clients read, for every route and protocol."""

from typing import Any

from starlette.responses import JSONResponse

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


def error_object(code: str | None, message: str, param: str | None, *, server_error: bool) -> dict[str, Any]:
    """`param` names the field that is at fault."""
    kind = "server_error" if server_error else "invalid_request_error"
    return {"type": kind, "code": code, "message": message, "param": param}


def error_response(status: int, code: str | None, message: str, param: str | None = None) -> JSONResponse:
    """OpenAI's clients read `error`, and Nari's read `detail`."""
    error = error_object(code, message, param, server_error=status >= 500)
    return JSONResponse({"error": error, "detail": message}, status, _HEADERS.get(status))
