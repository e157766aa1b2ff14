"""Turns a conversation into a model's tokens, and its tokens back into text."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from s2s import Failure, Message, Prompt, S2SError, Tool, ToolCall, TooLong
from s2s_handlers._shared.hub import read_json
from s2s_handlers.llm._order import in_order
from s2s_handlers.llm._tool_calls import BARE, CALL, END_CALL, END_THINK, TAGGED, THINK, Form
from s2s_handlers.llm._wire import message_fields, tool_fields

_PLACEHOLDER = "\ue000unsaid\ue000"  # stands for the user's next words
_CUT = " [cut]"
_MARKER_TOKENS = 8  # the most that a template adds to a message
_SHORTEST_CUT = 16  # tokens; cutting a shorter message gains nothing


class Chat:
    def __init__(self, folder: Path, room: int, thinking: bool, tokenizer: Tokenizer | None = None) -> None:
        """A prompt may take `room` tokens."""
        if tokenizer is None and not (folder / "tokenizer.json").is_file():
            raise S2SError(f"The model in {folder} has no tokenizer.json. Try llm.type=transformers.")
        self._tokenizer = tokenizer or Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._room, self._thinking = room, thinking
        config = read_json(folder / "special_tokens_map.json", optional=True)
        config |= read_json(folder / "tokenizer_config.json", optional=True)
        self._template = _template(folder, config)
        self._named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        added = self._tokenizer.get_added_tokens_decoder()
        self._silent = {
            i for i, t in added.items() if t.special and t.content not in (THINK, END_THINK, CALL, END_CALL)
        }
        controls = [t.content for t in added.values() if t.special or t.content[0] in "<["]
        self._controls = re.compile(
            "|".join(f"{re.escape(c[0])}(?={re.escape(c[1:])})" for c in controls) or "(?!)"
        )
        self.stops = {self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))}
        for file in ("config.json", "generation_config.json"):
            ids = read_json(folder / file, optional=True).get("eos_token_id")
            self.stops.update(ids if isinstance(ids, list) else [ids])
        self.tool_form = self._find_tool_form()
        self._takes_system = self._shows_system_message()

    def prompt(self, prompt: Prompt, forced: str = "") -> tuple[list[int], str]:
        """The tokens that ask for a reply, and how they have begun it: with `forced`, or a thinking tag."""
        opening = forced

        def begin_reply(text: str) -> str:
            nonlocal opening
            if text.rstrip().endswith(THINK):
                if self._thinking and not forced:
                    opening = THINK
                    return text
                text += f"\n{END_THINK}\n\n"
            return text + forced

        tokens = self._tokens(prompt, begin_reply, forced)
        return tokens, opening

    def prefix(self, history: Prompt) -> list[int]:
        """How the prompt will begin, whatever the user says after `history`."""
        prompt = replace(history, messages=(*history.messages, Message("user", _PLACEHOLDER)))
        # A space joins the word after it.
        return self._tokens(prompt, lambda text: text.rpartition(_PLACEHOLDER)[0].rstrip(" "))

    def decoder(self) -> Callable[[int], str]:
        """Gives each token's text. A character that spans tokens comes whole, with its last."""
        stream = DecodeStream(skip_special_tokens=False)
        return lambda token: "" if token in self._silent else stream.step(self._tokenizer, token) or ""

    def count_tokens(self, text: str) -> int:
        return len(self._encode(self._escape_control_tokens(text)))

    def _encode(self, text: str) -> list[int]:
        # Of the tokenizer's methods, only those for a batch release the GIL.
        return self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def _tokens(self, prompt: Prompt, finish: Callable[[str], str], forced: str = "") -> list[int]:
        """A prompt that is well within the room, as nearly all are, is rendered and encoded once."""
        tokens = self._encode(finish(self._render(prompt.messages, prompt.tools)))
        if len(tokens) + _MARKER_TOKENS // 2 * len(prompt.messages) <= self._room * 7 // 8:
            return tokens
        return self._encode(finish(self._render(self._fit(prompt, len(self._encode(forced))), prompt.tools)))

    def _fit(self, prompt: Prompt, reserved: int = 0) -> list[Message]:
        """Keep the system messages, the whole question, and the newest history that there is room for.

        A call sizes its history to the LLM, so this seldom has to leave anything out.
        """
        messages = list(prompt.messages) or [Message("user", "")]
        first = 1 if messages[0].role == "system" and len(messages) > 1 else 0
        last = max((i for i, m in enumerate(messages) if m.role == "user"), default=first)
        instructions, history, present = messages[:first], messages[first:last], messages[last:]

        def spare(*turns: Message) -> int:
            return self._room - len(self._encode(self._render([*instructions, *turns], prompt.tools)))

        def size(message: Message) -> int:
            return self.count_tokens(message.text + "".join(map(repr, message.tool_calls))) + _MARKER_TOKENS

        def forget(count: int) -> None:
            """Leave out at least so many of the oldest messages, up to a question."""
            while count < len(history) and history[count].role != "user":
                count += 1
            instructions.extend(m for m in history[:count] if m.role == "system")
            del history[:count]

        room = max(spare(Message("user", "")), 2)
        # History goes in large steps, whatever was said last, so that the cache seldom has to start over.
        starts = list(itertools.accumulate(map(size, history), initial=0))
        excess, step = starts[-1] - room * 7 // 8, room // 2
        if (cut := -(-excess // step) * step) > 0:
            forget(sum(start < cut for start in starts))
        while (missing := reserved - spare(*history, *present)) > 0:
            # Tool results may take half of the room from the history. The user's words are never cut.
            answers = [m for m in present if m.role in ("tool", "assistant")]
            longest = max(answers, key=lambda m: self.count_tokens(m.text), default=Message("tool", ""))
            tokens = self._encode(self._escape_control_tokens(longest.text))
            surplus = min(missing, sum(map(size, answers)) - room // 2) if history else missing
            if surplus > 0 and len(tokens) > _SHORTEST_CUT:
                count = min(surplus, len(tokens) // 2)  # a half at most, so that results share the cut
                kept = self._tokenizer.decode(tokens[: -count - self.count_tokens(_CUT)]).rstrip("\ufffd")
                present[present.index(longest)] = replace(longest, text=kept + _CUT)
            elif history:
                forget(len(history) // 2 or 1)
            elif spare(Message("user", "")) < 16 or present[0].role != "user":
                detail = "The instructions and tools fill the model's context. Raise llm.context."
                raise Failure("its instructions and tools fill the model's context", detail)
            else:
                raise TooLong(f"The question is {missing} tokens too long for the model. Raise llm.context.")
        return [*instructions, *history, *present]

    def _escape_control_tokens(self, text: str) -> str:
        """A zero-width space keeps a string such as <|im_end|> from becoming its control token."""
        return self._controls.sub(lambda first: first[0] + "\u200b", text.encode(errors="replace").decode())

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        calls_tools = self.tool_form is not None
        try:
            ordered = in_order(messages, tools=calls_tools, system=self._takes_system)
            return self._fill(ordered, tools if calls_tools else ())
        except jinja2.TemplateError as refusal:
            raise S2SError(f"The model's chat template refused the conversation: {refusal}") from refusal

    def _fill(self, messages: list[Message], tools: Sequence[Tool]) -> str:
        given: dict[str, Any] = {"messages": [message_fields(m, parse_arguments=True) for m in messages]}
        given["tools"] = [tool_fields(tool) for tool in tools] or None
        return self._template.render(
            self._named_tokens | self._escape_all(given),
            add_generation_prompt=True,
            enable_thinking=self._thinking,
        )

    def _escape_all(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._escape_all(key): self._escape_all(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._escape_all(item) for item in value]
        return self._escape_control_tokens(value) if isinstance(value, str) else value

    def _shows_system_message(self) -> bool:
        try:
            return _PLACEHOLDER in self._fill([Message("system", _PLACEHOLDER), Message("user", "?")], ())
        except jinja2.TemplateError:
            return False

    def _find_tool_form(self) -> Form | None:
        """See how the template itself writes a call, if it also tells the model of the tools."""
        call = ToolCall("called", '{"a": 1}', "call00001")
        exchange = [
            Message("user", "?"),
            Message("assistant", "", (call,)),
            Message("tool", "!", call_id=call.id),
        ]
        try:
            text = self._fill(exchange, [Tool("offered", "A tool.", {})])
        except (jinja2.TemplateError, TypeError):
            return None
        return next(
            (form for form in (TAGGED, BARE) if form.start("called") in text and "offered" in text), None
        )


def _template(folder: Path, config: dict[str, Any]) -> jinja2.Template:
    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    file = folder / "chat_template.jinja"
    config = read_json(folder / "chat_template.json", optional=True) | config
    source = file.read_text("utf-8-sig") if file.is_file() else config.get("chat_template")
    if isinstance(source, list):
        source = {entry["name"]: entry["template"] for entry in source}.get("default")
    if not source:
        raise S2SError(f"The model in {folder} has no chat template. Choose an instruct or chat model.")
    # A template is a program from the model's publisher, hence the sandbox.
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    sandbox.globals |= {"raise_exception": refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    # Training masks are marked with a tag that only transformers knows.
    source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
    source = re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateError as error:
        raise S2SError(f"The chat template in {folder} is not valid: {error}") from error
