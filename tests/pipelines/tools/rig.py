"""An LLM that does as it is told, and an assistant around it."""

from s2s import Handler, Text, ToolCall
from s2s_pipelines.bench.stages import FixedSTT, FixedTTS
from tests.fakes import LevelVAD


class Obedient(Handler):
    """Told "NAME ARGUMENTS", it calls that tool and says the result. "tools" lists them."""

    def process(self, items, job):
        for prompt in items:
            last = prompt.messages[-1]
            name, _, arguments = last.text.partition(" ")
            if last.role == "tool":
                yield Text(last.text)
            elif name == "tools":
                yield Text(" ".join(tool.name for tool in prompt.tools))
            else:
                yield ToolCall(name, arguments)


def stages(heard="tools", **others):
    return {
        "vad": LevelVAD,
        "turn": "text",
        "stt": FixedSTT(heard, delay_ms=5),
        "llm": Obedient,
        "tts": FixedTTS(delay_ms=0, chars_per_second=400),
        "conversation": {"min_wait": 0.1, "max_wait": 0.1},
        **others,
    }


def ask(assistant, line):
    (answer,) = assistant.chat(line)
    return answer
