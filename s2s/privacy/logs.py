"""What the log may hold: never a credential, and users' words only where the config allows them.

Any exception's message may hold either. Records are cleaned as they are made, so this holds for
whatever handlers a program gives to `logging`.
"""

import logging
import os
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from s2s.errors import Failure, Overloaded, S2SError, SettingError, StageError
from s2s.privacy.credentials import redact

log = logging.getLogger(__name__)

_PACKAGES = ("s2s", "s2s_handlers", "s2s_pipelines")
_REDACTED_LOGGERS = {*_PACKAGES, "httpx", "httpx2", "mcp"}  # the clients log the URLs that we give them
_QUIETED_LOGGERS = ("piper", "mcp", "httpcore", "httpcore2")  # their debug logs quote texts and headers
_WITHHELD = "(its message is logged only with server.log_transcripts)"
_MAX_MESSAGE_LENGTH = 1000

_words_allowed: list[bool] = []  # by each command and assistant that is running


@contextmanager
def allow_words(allowed: bool) -> Iterator[None]:
    """A process has one log, so it gets words only while all who share it allow them."""
    _words_allowed.append(allowed)
    try:
        yield
    finally:
        _words_allowed.remove(allowed)


def stage_failed(stage: str, cause: BaseException) -> StageError:
    """Tell the operator why, and return what the caller may be told."""
    if isinstance(cause, SettingError | Overloaded) and not isinstance(cause, Failure):
        log.debug("%s refused a job: %s", stage, describe(cause))  # an answer to the client, not a fault
    else:
        unexpected = not isinstance(cause, S2SError) or log.isEnabledFor(logging.DEBUG)
        log.error("%s failed: %s", stage, describe(cause), exc_info=cause if unexpected else None)
    return StageError(stage, cause)


def describe(error: BaseException) -> str:
    """One line for the operator about a handler's exception."""
    if isinstance(error, StageError) and error.__cause__:
        return f"{error.stage} failed: {describe(error.__cause__)}"
    frames = list(traceback.walk_tb(error.__traceback__))
    ours = not frames or frames[-1][0].f_globals.get("__name__", "").partition(".")[0] in _PACKAGES
    if not isinstance(error, S2SError):
        return f"{type(error).__name__}: {_message(error)}"
    if isinstance(error, Failure) or _may_log_words():
        return _message(error)
    if ours:  # our own messages quote nobody
        return _one_line(str(error))
    frame, line = frames[-1]
    return f"{type(error).__name__} at {frame.f_code.co_filename}, line {line} {_WITHHELD}"


def protect() -> None:
    """Clean the records of s2s, and of the libraries that it hands secrets to. A program's are its own."""
    make_record = logging.getLogRecordFactory()

    def make_clean_record(*args: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*args, **options)
        if (record.name or "").partition(".")[0] in _REDACTED_LOGGERS:
            _clean(record)
        return record

    logging.setLogRecordFactory(make_clean_record)
    for logger in map(logging.getLogger, _QUIETED_LOGGERS):
        logger.setLevel(logger.level or logging.WARNING)


def send_to(handler: logging.Handler, level: int) -> None:
    """For a process that is ours alone: every library's records are cleaned, and threads' crashes too."""
    handler.addFilter(_clean)
    logging.basicConfig(format="%(message)s", handlers=[handler], force=True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level)
    threading.excepthook = lambda crash: log.error("A thread crashed", exc_info=crash.exc_value)


def _may_log_words() -> bool:
    return set(_words_allowed) == {True}


def _clean(record: logging.LogRecord) -> bool:
    with suppress(TypeError, ValueError):  # a malformed call, which `logging` itself will report
        if (cleaned := redact(message := record.getMessage())) != message:
            record.msg, record.args = cleaned, ()
    if record.exc_info and (error := record.exc_info[1]):
        record.exc_info, record.exc_text = None, redact("\n".join(_traceback(error, set())))
    return True


def _traceback(error: BaseException, seen: set[int]) -> Iterator[str]:
    """As Python prints it, but without the lines of source, which may hold a password."""
    seen.add(id(error))
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for cause in (earlier, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        if cause and id(cause) not in seen:
            yield from _traceback(cause, seen)
            yield "which led to:"
    yield "Traceback (most recent call last):"
    for frame, line in traceback.walk_tb(error.__traceback__):
        yield f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
    yield f"{type(error).__name__}: {_message(error)}"


def _message(error: BaseException) -> str:
    if isinstance(error, Failure):
        quote = error.quote and (error.quote if _may_log_words() else _WITHHELD)
        return _one_line(f"{error} {quote}")
    try:
        text = str(error)
    except Exception:  # a failure must be reported even if it cannot describe itself
        text = ""
    if _may_log_words() or not text:
        return _one_line(text)
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno > 0:
        return os.strerror(error.errno)
    return _WITHHELD


def _one_line(text: str) -> str:
    """Text from elsewhere must not forge a line, or steer a terminal. It is cut only once it is redacted."""
    text = " ".join(redact(text).split())[:_MAX_MESSAGE_LENGTH]
    return "".join(character if character.isprintable() else " " for character in text)
