"""How much history an LLM is given."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from s2s.handler import Handler
from s2s.messages import Tool

_TOKENS_IF_UNKNOWN = 2000  # leaves room for tools and a reply in a context of 4,096
_MAX_TOKENS = 16_000  # about 90 minutes of talk; more would delay each reply, and costs money on an API
_MAX_SYSTEM_TOKENS = 8000
_USABLE_SHARE = 0.8  # of the context; the rest is for the next question and the chat template's own words


@dataclass(frozen=True)
class Limits:
    chars: float = math.inf  # of the conversation, without system messages and the latest tool results
    tokens: float = math.inf  # likewise
    context: float = math.inf  # tokens of all messages together

    @classmethod
    def of(cls, llm: Handler[Any, Any], instructions: str, tools: Sequence[Tool], chars: int | None) -> Self:
        """`chars` is the user's own limit, if there is one."""
        context, tokens = math.inf, _TOKENS_IF_UNKNOWN
        if llm.context_tokens is not None:
            offered = json.dumps([vars(tool) for tool in tools], default=str, ensure_ascii=False)
            fixed = llm.count_tokens(instructions + offered)
            context, tokens = max(1, _USABLE_SHARE * (llm.context_tokens - fixed)), _MAX_TOKENS
        if chars is not None:
            return cls(chars=chars, context=context)
        return cls(tokens=llm.history_tokens or tokens, context=context)

    @property
    def system_tokens(self) -> float:
        return _MAX_SYSTEM_TOKENS if self.context == math.inf else self.context * 0.75
