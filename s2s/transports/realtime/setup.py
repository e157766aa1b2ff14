"""A session's options as the server has agreed to them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from s2s import events
from s2s.call.call import Call
from s2s.call.rules import Rules
from s2s.call.tools import ServerTool
from s2s.errors import SettingError
from s2s.handler import Handler
from s2s.messages import Message, Settings
from s2s.transports.realtime.options import ReplyOptions, ResponseOptions, SessionOptions
from s2s.transports.realtime.requests import Refusal
from s2s.transports.speech.requests import pick_voice

_SETTING_PARAMS = {
    "voice": "audio.output.voice",
    "language": "audio.input.transcription.language",
    "max_tokens": "max_output_tokens",
}
_LOCKED = "On this server, a client secret may not"


class Agent(Protocol):
    """What answers calls."""

    settings: Settings
    rules: Rules
    tts: Handler[Any, Any]

    @property
    def tools(self) -> Mapping[str, ServerTool]: ...

    def check(self, settings: Settings) -> None: ...

    def call(
        self,
        on_event: Callable[[events.Event], object],
        *,
        output_rate: int,
        settings: Settings,
        rules: Rules,
    ) -> Call: ...


@dataclass(frozen=True)
class Setup:
    """Each change gives a new one or a `Refusal`, so one that is refused changes nothing."""

    agent: Agent
    options: SessionOptions
    settings: Settings
    rules: Rules
    locked: bool = False  # the client may neither read nor change what governs the server's own tools

    @classmethod
    def of(cls, agent: Agent, model: str | None = None) -> Self:
        shown = replace(agent.settings, voice=agent.settings.voice or next(iter(agent.tts.voices), None))
        return cls(agent, SessionOptions.of(shown, agent.rules, model), agent.settings, agent.rules)

    def for_secret(self, session: dict[str, Any]) -> Self:
        """What the holder of a client secret starts with. Its `session` comes from the holder of the key."""
        return replace(self.updated(session), locked=bool(self.agent.tools))

    def describe(self, session_id: str) -> dict[str, Any]:
        described = self.options.describe(session_id)
        return described | {"instructions": ""} if self.locked else described

    def updated(self, changes: dict[str, Any]) -> Self:
        options = self.options.updated(self._permitted(changes))
        settings = self._agreed(options, self.agent.settings, "session")
        return replace(self, options=options, settings=settings, rules=options.rules(self.agent.rules))

    def for_response(self, changes: dict[str, Any]) -> tuple[ResponseOptions, Settings]:
        options = self.options.for_response(self._permitted(changes))
        if self.locked and options.input is not None and not options.out_of_band:
            message = f"{_LOCKED} replace the conversation, except in an out-of-band response."
            raise Refusal("invalid_value", message, "response.input")
        for item in options.scope().messages or ():
            if isinstance(item, Message):
                self.check_item(item, "response.input")
        return options, self._agreed(options, self.settings, "response")

    def check_item(self, message: Message, root: str = "item") -> None:
        if not self.locked:
            return
        if message.role == "system":
            raise Refusal("invalid_value", f"{_LOCKED} add a system item.", f"{root}.role")
        if any(self._is_servers(call.name) for call in message.tool_calls):
            raise Refusal("invalid_value", f"{_LOCKED} add a call of the server's own tool.", f"{root}.name")

    def _permitted(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Instructions are left out, not refused: SDKs send theirs with the audio format and the tools."""
        return changes | {"instructions": None} if self.locked else changes

    def _is_servers(self, tool: str) -> bool:
        return tool in self.agent.tools and all(tool != granted.name for granted in self.options.tools)

    def _check_tools(self, options: ReplyOptions, root: str) -> None:
        if any(self._is_servers(tool.name) for tool in options.tools):
            raise Refusal("invalid_value", f"{_LOCKED} replace the server's own tool.", f"{root}.tools")
        if options.tool_choice == "required" and self.options.tool_choice != "required":
            message = f"{_LOCKED} force the LLM to call the server's tools. Name one of the client's."
            raise Refusal("invalid_value", message, f"{root}.tool_choice")

    def _agreed(self, options: ReplyOptions, base: Settings, root: str) -> Settings:
        if self.locked:
            self._check_tools(options, root)
        settings = options.settings(base)
        try:
            settings = replace(settings, voice=self._own_voice(settings.voice) or base.voice)
            self.agent.check(settings)
        except SettingError as error:
            param = f"{root}.{_SETTING_PARAMS.get(error.field, error.field)}"
            raise Refusal("invalid_value", str(error), param) from None
        return settings

    def _own_voice(self, name: str | None) -> str | None:
        """Clients send one of OpenAI's names by default, so a stand-in must not replace `tts.voice`."""
        voice = pick_voice(name, self.agent.tts)
        return voice if name and voice and voice.lower() == name.lower() else None
