"""A handler, a tool and a listener.

python examples/assistant.py                         # microphone and speakers
python examples/assistant.py question.wav reply.wav  # files
"""

import sys
from datetime import datetime

from s2s import Handler, Text, events
from s2s_pipelines import Assistant


class NoApologies(Handler[Text, Text]):
    def process(self, items, job):
        for clause in items:
            yield Text(clause.text.replace("Sorry", "Well"))


def clock() -> str:
    """The day and the time, here and now."""
    return datetime.now().strftime("%A, %H:%M")


assistant = Assistant(insert={"after_llm": NoApologies()}, tools=[clock])


@assistant.on_event
def show(call, event):
    if isinstance(event, events.TurnCommitted | events.ReplyEnded):
        print(event.text)


assistant.talk(*sys.argv[1:])
