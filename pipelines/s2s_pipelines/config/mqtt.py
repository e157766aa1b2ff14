"""The `mqtt` keys."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from s2s_pipelines.config.section import ONE_OR_MORE, Section


def _topic(name: str) -> str:
    if not (0 < len(name) <= 1000 and name.isprintable()) or name[0] == "$" or {"+", "#"} & set(name):
        raise ValueError("expected one topic, such as home/kitchen, with no +, # or leading $")
    return name


def _payloads_by_name(payloads: Any) -> Any:
    """What the LLM chooses from, and the text that each choice sends."""

    def text(payload: Any) -> str:
        try:
            return payload if isinstance(payload, str) else json.dumps(payload, allow_nan=False)
        except TypeError as error:
            raise ValueError(str(error)) from None

    if isinstance(payloads, dict):
        return {name: text(payload) for name, payload in payloads.items()}
    if payloads is None:
        return None
    return {text(each): text(each) for each in (payloads if isinstance(payloads, list) else [payloads])}


Topic = Annotated[str, AfterValidator(_topic)]
Prefix = Annotated[str, AfterValidator(lambda name: _topic(name.rstrip("/")))]
Commands = Annotated[list[Literal["say", "ask", "interrupt", "mute"]], ONE_OR_MORE]


class TopicTool(Section):
    topic: Topic
    description: str = Field(min_length=1)
    payloads: Annotated[
        Annotated[dict[str, str], Field(min_length=1)] | None, BeforeValidator(_payloads_by_name)
    ] = None
    range: tuple[float, float] | None = None
    retain: bool = False

    @model_validator(mode="after")
    def _one_kind_of_value(self) -> Self:
        if self.range and (self.payloads or self.range[0] > self.range[1]):
            raise ValueError("give either payloads, or a range as [least, most]")
        return self


class Mqtt(Section):
    host: str = Field("127.0.0.1", min_length=1)
    port: int | None = Field(None, ge=1, le=65535)
    username: str | None = None
    password: str | None = None
    tls: bool = False
    ca_certificate: Path | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    prefix: Prefix = "s2s"
    transcripts: bool = False
    commands: Commands = ["say", "interrupt", "mute"]
    discovery: bool = True
    discovery_prefix: Prefix = "homeassistant"
    tools: dict[str, TopicTool] = {}

    @property
    def encrypted(self) -> bool:
        return bool(self.tls or self.ca_certificate or self.certificate)

    @model_validator(mode="after")
    def _keys_are_consistent(self) -> Self:
        if "/" in self.host or self.host.count(":") == 1:
            raise ValueError("host takes only a name or an address; port and tls are keys of their own")
        if self.password and not self.username:
            raise ValueError("password needs a username")
        if self.private_key and not self.certificate:
            raise ValueError("private_key needs a certificate")
        for name, tool in self.tools.items():
            if not (name.isascii() and name.replace("-", "_").isidentifier() and len(name) <= 64):
                raise ValueError(f"the tool {name!r} needs a name of ASCII letters, digits and _")
            if tool.topic in (f"{self.prefix}/ask", f"{self.prefix}/status"):
                raise ValueError(f"the tool {name} may not publish to the assistant's own {tool.topic}")
        return self
