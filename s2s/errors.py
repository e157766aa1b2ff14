"""Errors that people can act on, and what a caller is told of a failure. `logs` tells the operator."""

from typing import Literal

RefusalCode = Literal["reply_active", "no_reply", "no_audio", "unknown_id", "bad_value"]


class S2SError(Exception):
    """Something is wrong with the input or the set-up, and the message says what."""


class SettingError(S2SError):
    """A handler cannot honour one field of `Settings`, or one key of its `tts_options`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


class Overloaded(S2SError):
    """There is no room for this work now; it may be tried again."""


class Refused(S2SError):
    """A call cannot obey a command. Its listener gets this as a Fault."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Failure(S2SError):
    """Why a job failed, in three parts, since not everyone may read all of it.

    `kind` is for the caller, and follows "llm failed: ". `detail` is for the log, and may name a server.
    Neither holds anything that was said. `quote` is text from elsewhere, which may.
    """

    def __init__(self, kind: str, detail: str = "", quote: str = "") -> None:
        super().__init__(detail or kind)
        self.kind = kind
        self.quote = quote


class CutShort(S2SError):
    """A TTS gave up on a sentence that it could not end. It happens by chance, so a second try may work."""


class TooLong(S2SError):
    """The user's question does not fit in the LLM's context."""


class StageError(S2SError):
    """A handler raised the `__cause__`. The message names only the stage and the kind of fault."""

    def __init__(self, stage: str, cause: BaseException) -> None:
        super().__init__(f"{stage} failed: {_kind(cause)}")
        self.stage = stage
        self.__cause__ = cause


def _kind(cause: BaseException) -> str:
    match cause:
        case Failure():
            return cause.kind
        case SettingError():
            return f"it cannot use the setting `{cause.field}`"
        case Overloaded():
            return "it is overloaded"
        case CutShort():
            return "it could not finish a sentence"
        case TooLong():
            return "the question is too long for the model's context"
        case TimeoutError():
            return "it timed out"
        case ConnectionError():
            return "its server cannot be reached"
    return "internal error"
