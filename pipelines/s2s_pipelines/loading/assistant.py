"""Loads the handlers that a config names, once, and starts calls on them."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar
from weakref import WeakSet

from s2s import Handler, S2SError, SettingError, Settings, events
from s2s.call.arguments import check_listener, check_settings
from s2s.call.call import LAST_EVENTS_SECONDS, Call
from s2s.call.incoming import Admission, IncomingCall
from s2s.call.rules import Rules
from s2s.call.stages import Stages
from s2s.call.tools import ServerTool
from s2s.jobs.clock import SYSTEM_CLOCK, Clock
from s2s.privacy import logs
from s2s.recording.recorder import Recorder
from s2s.text import load_rules, spoken_language
from s2s_pipelines.config import Config, ConfigError, extras, load_config
from s2s_pipelines.config.schema import STAGES
from s2s_pipelines.loading import read_back, wake
from s2s_pipelines.loading.admission import Admissions
from s2s_pipelines.loading.handlers import StageLoader, needed_extras
from s2s_pipelines.loading.rules import rules_of
from s2s_pipelines.loading.skills import SkillSet
from s2s_pipelines.tools.agents import Agents
from s2s_pipelines.tools.toolbox import Toolbox

log = logging.getLogger(__name__)

Listener = TypeVar("Listener", bound=Callable[[Call, events.Event], object])


@atexit.register  # before any assistant's `close` is registered, so it runs after them
def _await_jobs() -> None:
    """A thread that is still inside a model when the interpreter ends would abort the process."""
    give_up = time.monotonic() + 5
    for thread in threading.enumerate():
        if thread.name.removeprefix("s2s-") in (*STAGES, "wake", "apology", "prepare", "call"):
            thread.join(max(0, give_up - time.monotonic()))


class BaseAssistant:
    """One set of models and tools, for any number of calls.

    The server runs on this. `Assistant` builds on both, adding `talk`, `chat` and `serve`.
    """

    clock: Clock = SYSTEM_CLOCK

    def __init__(self, config: str | Path | Config | None = None, /, **sections: Any) -> None:
        """`config` is a preset's name or a YAML file, and `sections` overlay it."""
        if not isinstance(config, Config):
            config = load_config(config, code=sections)
        elif sections:
            raise TypeError("A resolved config takes no overlay.")
        extras.require(*needed_extras(config))
        for note in config.notes:
            log.info("%s", note)
        self.config = config
        talk = config.conversation
        self.settings = Settings(
            talk.instructions,
            talk.language,
            speak=not talk.text_only,
            live_text=talk.live_text,
        )
        self.rules = rules_of(config)
        self.calls: set[Call] = set()  # those that are open
        self._listeners: list[Callable[[Call, events.Event], object]] = [self._track]
        self._unfinished: WeakSet[Call] = WeakSet()  # a call's thread holds it until its last event
        self._lock = threading.Lock()  # so that no call starts unseen by `close`
        self._closed = False
        self._closing = ExitStack()
        self._loader = loader = StageLoader(config, self._closing)
        self._closing.enter_context(logs.allow_words(config.server.log_transcripts))
        atexit.register(self.close)
        self._closing.callback(atexit.unregister, self.close)
        try:
            self._recorder = self._start_recorder()
            # Tools and agents come first, so that a mistake in them costs no wait for models.
            toolbox = self._toolbox = Toolbox(config.tools)
            self._closing.callback(toolbox.close)
            self.tools = dict(toolbox.tools)
            go_online = self._prepare_mqtt(self.tools)
            agents = Agents(config.agents, toolbox, self.tools)
            self.agents = agents.by_name
            skills = self._skills = SkillSet(config, toolbox, self.tools, self.clock)
            self._closing.callback(skills.keeper.close)
            self.settings = replace(self.settings, stt_expects=skills.expected)
            self.on_event(skills.keeper.on_event)
            offered = agents.tools if self.agents else self.tools
            # The TTS comes last, since its engine sizes itself to the memory that the others leave.
            loaded: dict[str, Any] = {
                place: [loader.load(place, stage) for stage in stages] for place, stages in config.insert
            }
            if config.wake:
                loaded["wake"] = loader.load("wake", config.wake)
                self.rules = wake.rules_with(loaded["wake"], self.rules)
            if listener := wake.wake_stt(config):
                loaded["wake_stt"] = loader.load("the wake phrase's STT", listener)
            for name in STAGES:
                loaded[name] = loader.load(name, getattr(config, name))
                if name == "llm" and (needed := [tool for tool in offered if tool not in skills.tools]):
                    self._check_tool_calling(loaded[name], needed)
            loaded["tts"] = read_back.checked_tts(config, loaded["tts"], loader.load, loaded["stt"])
            llm = loaded["llm"]
            self._stages = Stages(
                **loaded,
                skills=skills.connect([llm, loader.fallbacks.get(id(llm), llm)]),
                tools=self.tools | skills.tools,
                agents=self.agents,
                load_agent=agents.load,
                loop=toolbox.loop,
                clock=self.clock,
                pronounce=config.pronounce,
                timeouts=loader.timeouts,
                fallbacks=loader.fallbacks,
            )
            self.tts = self._stages.tts
            self._check_settings()
            load_rules(spoken_language(self.tts, self.settings))
            hook = partial(toolbox.run, config.on_call.function) if config.on_call else None
            first_agent = talk.agent or next(iter(self.agents), None)
            self._admissions = Admissions(hook, self._stages, first_agent, config.tools.timeout)
            go_online()
        except BaseException:
            self.close()
            raise

    @property
    def stages(self) -> Stages:
        return self._stages

    @property
    def ready(self) -> bool:
        """Every stage, or else its fallback, could work now."""
        return self._stages.ready

    @property
    def reachable(self) -> bool:
        """Every stage's server, or else its fallback's, answers."""
        return self._stages.reachable

    @property
    def closed(self) -> bool:
        return self._closed

    @property
    def stuck(self) -> int:
        """How many cancelled jobs are still inside their handlers. Each should count as a call."""
        return len(self._stages.watchdog.stuck)

    def stage_limits(self) -> dict[str, int]:
        """How many calls each stage can serve, for those that know. It may take a second or two."""
        limits: dict[str, int] = {}
        inserts = [(place, each) for place, _ in self.config.insert for each in getattr(self._stages, place)]
        for name, handler in [*((name, getattr(self._stages, name)) for name in STAGES), *inserts]:
            if (calls := handler.max_calls()) is not None:
                limits[name] = min(calls, limits.get(name, calls))
        return limits

    def check(self, settings: Settings) -> None:
        check_settings(settings, self._stages)

    def on_event(self, listener: Listener) -> Listener:
        """Hand every event of every call to `listener(call, event)`, on that call's thread unless async."""
        check_listener(listener)
        self._listeners.append(listener)
        return listener

    def admit(self, incoming: IncomingCall) -> Future[Admission]:
        """Start the `on_call` hook, for a transport that must not block. Pass its result to `call`."""
        return self._admissions.admit(incoming)

    def call(
        self,
        on_event: Callable[[events.Event], object] = lambda _: None,
        *,
        output_rate: int = 24_000,
        settings: Settings | None = None,
        rules: Rules | None = None,
        caller: str | None = None,
        phone_number: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        at_home: bool = False,
        admission: Admission | None = None,
    ) -> Call:
        """Start a call whose audio you carry: feed `hear`, and pull from `speaker`.

        Without an `admission` it waits for the `on_call` hook, and raises if that refuses the call.
        """
        if settings is not None:
            self.check(settings)
        if admission is None and not self._closed:
            incoming = IncomingCall(caller, phone_number, dict(metadata or {}), at_home=at_home)
            admission = self.admit(incoming).result()
        with self._lock:
            if self._closed:
                raise S2SError("This assistant is closed.")
            tap = self._recorder.new_tap() if self._recorder else None
            call = Call(
                self._stages,
                on_event,
                output_rate=output_rate,
                settings=settings or self.settings,
                rules=rules or self.rules,
                history_chars=self.config.conversation.history_chars,
                greeting=self.config.conversation.greeting,
                observers=self._listeners,
                admission=admission,
                tap=tap,
            )
            if self._recorder and tap:
                self._recorder.record(call, tap)
            self._unfinished.add(call)
        self._skills.admit(call, at_home=bool(admission and admission.incoming.at_home))
        return call

    def close(self) -> None:
        """Hang up every call, wait for their last events, and release the models and the MCP servers."""
        with self._lock:
            self._closed = True
            calls = list(self._unfinished)
        for call in calls:
            call.close()
        self.wait_for_closed_calls()
        self._closing.close()

    def wait_for_closed_calls(self) -> None:
        """Until the listeners have had their last events."""
        with self._lock:
            calls = [call for call in self._unfinished if call.closed]
        give_up = time.monotonic() + LAST_EVENTS_SECONDS
        for call in calls:
            call.join(max(0, give_up - time.monotonic()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _track(self, call: Call, event: events.Event) -> None:
        if isinstance(event, events.CallStarted):
            self.calls.add(call)
        elif isinstance(event, events.CallEnded):
            self.calls.remove(call)
        elif isinstance(event, events.Recovered):
            log.warning("Recovered from a fault: %s", event.message)

    def _start_recorder(self) -> Recorder | None:
        if not (config := self.config.recording):
            return None
        try:
            recorder = Recorder(config.folder, config.keep_days, self.clock)
        except OSError as error:
            why = error.strerror
            raise ConfigError(f"recording.folder: cannot write to {config.folder}: {why}") from error
        self._closing.callback(recorder.close)
        return recorder

    def _prepare_mqtt(self, tools: dict[str, ServerTool]) -> Callable[[], None]:
        """Add the topics that are tools. Returns what connects, for when the models have loaded."""
        if not (config := self.config.mqtt):
            return lambda: None
        from s2s_pipelines.loading.mqtt import make_bridge, topic_tool

        written = replace(self.settings, speak=False)
        bridge = make_bridge(config, lambda: self.call(settings=written, at_home=True))
        self._closing.callback(bridge.connection.close)
        self.on_event(bridge.on_event)
        for name, tool in config.tools.items():
            if name in tools:
                raise ConfigError(f"mqtt.tools.{name}: another tool has this name")
            tools[name] = topic_tool(name, tool, bridge.connection, self.config.tools.timeout)
        return bridge.connection.start

    def _check_tool_calling(self, llm: Handler[Any, Any], tools: list[str]) -> None:
        """Without its tools, an LLM would claim to have done what was asked."""
        for key, handler in (("llm", llm), ("llm.fallback", self._loader.fallbacks.get(id(llm), llm))):
            if not handler.calls_tools:
                raise ConfigError(
                    f"{key}: this model cannot call tools, and the config has some: {', '.join(tools)}. "
                    f"Choose one that can, such as {key}.model=Qwen/Qwen3-1.7B or a server with "
                    f"{key}.type=openai, or remove the tools."
                )

    def _check_settings(self) -> None:
        if self.settings.live_text and not self.tts.takes_live_text:
            raise ConfigError(f"conversation.live_text: the {self.config.tts.type} TTS needs whole clauses")
        if self.settings.live_text and not self._loader.fallbacks.get(id(self.tts), self.tts).takes_live_text:
            raise ConfigError("conversation.live_text: tts.fallback needs whole clauses")
        try:
            self._stages.check(self.settings)
        except SettingError as error:
            raise ConfigError(f"conversation.{error.field}: {error}") from error
        for name in self.agents:
            load_rules(spoken_language(self.tts, self._stages.checked_agent(name).applied_to(self.settings)))
