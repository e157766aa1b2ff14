"""Browser calls, answered by a stage of your own in place of the LLM. It takes a port."""

import logging
import sys

from s2s import Handler, Prompt, Text
from s2s_pipelines import Assistant


class Parrot(Handler[Prompt, Text]):
    def __init__(self, opening: str) -> None:
        self.opening = opening

    def process(self, items, job):
        for prompt in items:
            yield Text(f"{self.opening} {prompt.messages[-1].text}")


logging.basicConfig(level=logging.INFO, format="%(message)s")  # the address, and a line for each turn
Assistant(
    llm={"type": Parrot, "opening": "You said:"},
    conversation={"greeting": "Say something."},
    server={"port": sys.argv[1] if sys.argv[1:] else 8765},
).serve()
