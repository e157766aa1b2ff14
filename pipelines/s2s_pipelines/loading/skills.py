"""From the `skills` and `commands` keys to the step before the LLM, and its tools."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from s2s import Handler, S2SError, Settings
from s2s.call.agent import Handoff
from s2s.call.call import Call
from s2s.call.tools import OptionalTool, ServerTool
from s2s.jobs.clock import Clock
from s2s_pipelines.config import Config, ConfigError
from s2s_pipelines.config.functions import Function
from s2s_pipelines.config.registry import nearest
from s2s_pipelines.skills.commands import Sentence
from s2s_pipelines.skills.examples import stt_hint, stt_phrases
from s2s_pipelines.skills.handler import Skills, warm_up
from s2s_pipelines.skills.hearing import Hearing
from s2s_pipelines.skills.keeper import Keeper
from s2s_pipelines.skills.matching.request import Situation
from s2s_pipelines.skills.tools import SkillTools
from s2s_pipelines.tools.toolbox import Toolbox


class SkillSet:
    """Made before the models load, so that a mistake in a command costs no wait."""

    def __init__(
        self, config: Config, toolbox: Toolbox, configured: Mapping[str, ServerTool], clock: Clock
    ) -> None:
        self._config = config
        self._active = config.active_skills
        self._hint, self._phrases = stt_hint(config), stt_phrases(config)
        self.keeper = Keeper(clock, self._is_on, rings="timers" in config.active_skills)
        self.tools: dict[str, ServerTool] = {}
        self._sentences: list[Sentence] = []
        self._add_commands(toolbox, configured)
        for skill in config.active_skills:
            for function in SkillTools(self.keeper).of(skill):
                tool = _tool(toolbox, Function(function))
                if (name := tool.spec.name) in self.tools and config.skills is None:
                    continue  # a command of the user's takes its place
                if name in self.tools or name in configured:
                    raise ConfigError(
                        f"skills: {skill} has a tool named {name}, so rename yours or drop {skill}"
                    )
                spec = OptionalTool(name, tool.spec.description, _brief(tool.spec.parameters))
                self.tools[name] = replace(tool, spec=spec, available=self._is_on)
        if config.active_skills:
            warm_up(config.conversation.language)

    def connect(self, llms: Sequence[Handler[Any, Any]]) -> Skills | None:
        """The step to put before the LLM and its fallback, if there is anything for it to do."""
        if not self.tools:
            return None

        def call_tools() -> bool:
            return all(llm.calls_tools for llm in llms)

        if not call_tools():
            self.tools = {name: replace(tool, hidden=True) for name, tool in self.tools.items()}
        return Skills(self.tools, self._sentences, self.keeper, self._suits, call_tools)

    def admit(self, call: Call, *, at_home: bool) -> None:
        if self._active:
            self.keeper.admit(call, at_home)

    def expected(self, call_id: str | None, language: str) -> Hearing | None:
        """This is `Settings.stt_expects`."""
        if not self._hint or language != (self._config.conversation.language or "en"):
            return None
        member = self.keeper.member(call_id)
        if not member or language != "en" or not self._is_on(member.call.settings):
            return Hearing(self._hint)
        situation, wake_phrases = Situation(member.read_timers()), member.call.rules.wake_phrases
        return Hearing(self._hint, situation, self._sentences, wake_phrases, self._phrases)

    def _is_on(self, call: Settings) -> bool:
        """Unless the config names the skills, a client's own instructions or tools turn them off."""
        own = call.tools or call.instructions != self._config.conversation.instructions
        return bool(self._active) and (self._config.skills is not None or not own)

    def _suits(self, reply: Settings) -> bool:
        """A single reply may have its own too. The call may have added which language to answer in."""
        instructions = self._config.conversation.instructions
        is_usual = reply.instructions.startswith(instructions)
        return self._is_on(replace(reply, instructions=instructions) if is_usual else reply)

    def _add_commands(self, toolbox: Toolbox, configured: Mapping[str, ServerTool]) -> None:
        config = self._config
        sources = {function.spec.name: function.source for function in config.tools.functions}
        for template, command in config.commands.items():
            name = command.tool
            if isinstance(command.run, Function):
                source = (
                    sources.get(name) if name in configured else sources.setdefault(name, command.run.source)
                )
                if source != command.run.source:
                    raise ConfigError(f"commands.{template}: another tool is named {name}")
            if name in configured:
                self.tools[name] = configured[name]
            elif isinstance(command.run, Function):
                tool = _tool(toolbox, command.run)
                self.tools[name] = replace(tool, run=partial(self._run_as_said, name, tool.run), hidden=True)
            else:
                advice = f"{nearest(name, list(configured))} A function is written as file.py:name."
                raise ConfigError(f"commands.{template}: there is no tool {name!r}. {advice}")
            answer = "Done." if config.mqtt and name in config.mqtt.tools else "{result}"
            self._sentences.append(Sentence(template, command, self.tools[name].spec, answer))

    def _run_as_said(self, name: str, run: Callable[[str, Call], Any], arguments: str, call: Call) -> Any:
        """The LLM is not offered this tool. If it guesses the name, it can do no more than a sentence."""
        given = json.loads(arguments)
        if not any(sentence.tool == name and sentence.allows(given) for sentence in self._sentences):
            raise S2SError(f"there is no tool {name!r}.")
        result = run(arguments, call)
        return replace(result, text="Okay.") if isinstance(result, Handoff) else result  # it will be spoken


def _tool(toolbox: Toolbox, function: Function) -> ServerTool:
    return replace(toolbox.tool(function.spec, function), for_every_agent=True)


def _brief(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Without the defaults and the nulls, which would lengthen every prompt by a third."""
    properties = {
        name: {key: value for key, value in schema.get("anyOf", [schema])[0].items() if key != "default"}
        for name, schema in parameters["properties"].items()
    }
    return {"type": "object", "properties": properties, "required": parameters.get("required", [])}
