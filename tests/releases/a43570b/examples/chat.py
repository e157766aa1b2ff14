"""Typed turns, with tools that keep a shopping list. It takes a config file, such as configs/ollama.yaml."""

import sys
from typing import Annotated

from pydantic import Field

from s2s_pipelines import Assistant

shopping: dict[str, int] = {}


def add_to_list(item: str, count: Annotated[int, Field(ge=1, description="How many to buy.")] = 1) -> None:
    """Put something on the shopping list."""
    shopping[item] = shopping.get(item, 0) + count


async def read_list() -> dict[str, int]:
    """What is on the shopping list, and how many of each."""
    return shopping


with Assistant(*sys.argv[1:], tools=[add_to_list, read_list]) as assistant:
    for answer in assistant.chat(sys.stdin):
        print(answer, flush=True)
