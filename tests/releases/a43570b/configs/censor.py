import re
from collections.abc import Iterator

from s2s import Handler, Job, Text


class Censor(Handler[Text, Text]):
    def __init__(self, words: list[str]) -> None:  # once: its arguments are its config keys
        self.pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b", re.IGNORECASE)

    def process(self, items: Iterator[Text], job: Job) -> Iterator[Text]:  # for each reply, on its own thread
        for clause in items:
            yield Text(self.pattern.sub("beep", clause.text))
