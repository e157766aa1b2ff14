"""End of turn from the words alone."""

from collections.abc import Iterator

from s2s import Audio, Finished, Handler, Job, Transcript
from s2s_handlers.turn._wording import probability_finished


class TextTurn(Handler[Audio | Transcript, Finished]):
    def process(self, items: Iterator[Audio | Transcript], job: Job) -> Iterator[Finished]:
        for item in items:
            if isinstance(item, Transcript):
                yield Finished(probability_finished(item.text))
