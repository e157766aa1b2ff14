"""The step before the LLM. It answers what it can by calling a tool, and passes the rest on.

It keeps no state and never acts. Tools run only once a turn is committed, so a held reply does nothing.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from s2s import Handler, Job, Message, Prompt, Settings, Text, ToolCall
from s2s.call.tools import OptionalTool, ServerTool
from s2s_pipelines.skills import commands
from s2s_pipelines.skills.keeper import Keeper, Member
from s2s_pipelines.skills.matching import english, home_assistant
from s2s_pipelines.skills.matching.request import NEVER_MIND, REPEAT, Request, Situation
from s2s_pipelines.skills.store import Board
from s2s_pipelines.skills.timers import Timers

MAX_CHARS = 300  # a longer turn goes to the LLM
_FAILED = "Error: "


@dataclass(frozen=True)
class _Matched:
    """The `origin` of a call that a sentence caused. Those after it wait, so that they run in order."""

    request: Request
    later: Sequence[Request]


@dataclass(frozen=True)
class _Done:
    matched: _Matched
    result: str

    @property
    def answer(self) -> str:
        request, result = self.matched.request, self.result.removeprefix(_FAILED)
        template = request.answer if result == self.result else request.refusal
        values = {**request.arguments, "result": result}
        answer = re.sub(r"\{(\w+)}", lambda slot: str(values.get(slot[1], "")), template).strip()
        return answer[:1].upper() + answer[1:] if re.search(r"\w", answer) else "Done."


class Skills(Handler[Prompt, Prompt | Text | ToolCall]):
    def __init__(
        self,
        tools: Mapping[str, ServerTool],
        sentences: list[commands.Sentence],
        keeper: Keeper,
        suits: Callable[[Settings], bool],
        llm_calls_tools: Callable[[], bool],
    ) -> None:
        """`tools` are those of the skills and the commands. `suits` is asked about each reply's settings."""
        self._tools = tools
        self._sentences = sentences
        self._keeper = keeper
        self._suits = suits
        self._llm_calls_tools = llm_calls_tools

    def process(self, items: Iterator[Prompt], job: Job) -> Iterator[Prompt | Text | ToolCall]:
        for prompt in items:
            if not self._suits(job.settings):
                tools = tuple(tool for tool in prompt.tools if not isinstance(tool, OptionalTool))
                prompt = replace(prompt, tools=tools)
            yield self._reply(prompt, job) or self._for_llm(prompt)

    def _reply(self, prompt: Prompt, job: Job) -> Text | ToolCall | None:
        messages = [message for message in prompt.messages if message.role != "system"]
        if done := _just_done(messages):
            later = done[-1].matched.later
            return _call(later) if later else Text(" ".join(each.answer for each in done))
        if not messages or messages[-1].role != "user" or job.settings.tool_choice != "auto":
            return None
        if not 0 < len(messages[-1].text) <= MAX_CHARS:
            return None
        # A reply that may not use the server's tools, such as one out of band, is offered none.
        usable = {name for name, tool in self._tools.items() if any(tool.spec is it for it in prompt.tools)}
        sentences = [sentence for sentence in self._sentences if sentence.tool in usable]
        if sentences and (command := commands.match(messages[-1].text, sentences)):
            return _call([command])
        member = self._keeper.member(job.call_id)
        if member and any(isinstance(tool, OptionalTool) for tool in prompt.tools):
            return _by_skill(messages, job.settings.language or "en", member, usable)
        return None

    def _for_llm(self, prompt: Prompt) -> Prompt:
        """Without the tools that it cannot use, nor their calls. The words around those stay."""
        calls_tools = self._llm_calls_tools()
        hidden = {name for name, tool in self._tools.items() if tool.hidden or not calls_tools}
        specs = [self._tools[name].spec for name in hidden]
        tools = tuple(tool for tool in prompt.tools if not any(tool is spec for spec in specs))
        messages: list[Message] = []
        dropped = set()
        for message in prompt.messages:
            calls = []
            for call in message.tool_calls:
                if not isinstance(call.origin, _Matched):
                    calls.append(call)
                elif any(tool.name == call.name for tool in tools):
                    calls.append(replace(call, origin=None))
                else:
                    dropped.add(call.id)
            message = replace(message, tool_calls=tuple(calls))
            if message.call_id in dropped or (message.role == "assistant" and not (message.text or calls)):
                continue
            if dropped and messages and messages[-1].role == message.role != "tool" and message.text:
                message = replace(message, text=f"{messages.pop().text} {message.text}".strip())
            messages.append(message)
        return Prompt(tuple(messages), tools)


def _by_skill(
    messages: Sequence[Message], language: str, member: Member, usable: set[str]
) -> Text | ToolCall | None:
    text, earlier = messages[-1].text, messages[:-1]
    said = earlier[-1].text if earlier and earlier[-1].role == "assistant" else ""
    situation = Situation(member.read_timers())
    if language != "en":
        found = home_assistant.match(text, language, situation.timers)
        return _call([found]) if found and found.tool in usable else None
    if done := _just_done(earlier[:-1]):
        last = done[-1].matched.request
        if member.used_recently or last.tool == "convert":
            situation = replace(situation, last=last, last_answer=said)

    if (agrees := english.agrees(text)) is not None and len(earlier) > 1:
        for asked in english.match(earlier[-2].text[: MAX_CHARS + 1], situation):
            if asked.confirm == said != "" and asked.tool in usable:
                return _call([asked]) if agrees else Text("Okay.")
    requests = english.match(text, situation)
    if not requests or any(each.tool not in usable | {REPEAT, NEVER_MIND} for each in requests):
        return None
    if requests[0].tool == REPEAT:
        spoken = [message.text for message in earlier if message.role == "assistant" and message.text]
        return Text(spoken[-1] if spoken else "I haven't said anything yet.")
    if requests[0].tool == NEVER_MIND:
        return Text("Okay.")
    return Text(requests[0].confirm) if requests[0].confirm else _call(requests)


def _call(requests: Sequence[Request]) -> ToolCall:
    first, *later = requests
    return ToolCall(
        first.tool, json.dumps(first.arguments, ensure_ascii=False), origin=_Matched(first, later)
    )


def _just_done(messages: Sequence[Message]) -> list[_Done]:
    """The results of matched calls with which the conversation ends. Each comes right after its call."""
    done: list[_Done] = []
    for index in range(len(messages) - 1, 0, -2):
        asking, result = messages[index - 1], messages[index]
        origin = asking.tool_calls[-1].origin if asking.tool_calls else None
        if result.role != "tool" or not isinstance(origin, _Matched):
            break
        done.insert(0, _Done(origin, result.text))
        if asking.text:  # the results before these words have been told
            break
    return done


def warm_up(language: str | None) -> None:
    """Templates are parsed, and their patterns compiled, when they are first tried."""
    timers = Timers(Board(), 0)
    if language not in (None, "en"):
        home_assistant.match("timer 5", language or "en", timers)
        return
    every_keyword = "what is left how time date day task out buy list timer remind for 5 minutes at 5 pm"
    for text in (every_keyword, "set a timer for 5 minutes", "add milk to my list", "what time is it"):
        english.match(text, Situation(timers))
