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
from s2s_handlers.llm._prompt_encoder import PromptEncoder
from s2s_handlers.llm._tool_calls import (
    BARE_JSON,
    CALL,
    END_CALL,
    END_THINK,
    TAGGED_JSON,
    THINK,
    ToolCallFormat,
)
from s2s_handlers.llm._wire import message_fields, tool_fields

_PLACEHOLDER = "\ue000unsaid\ue000"  # stands for the user's next words
_CUT_MARK = " [cut]"
_TEMPLATE_TOKENS_PER_MESSAGE = 8  # at most
_MIN_TOKENS_TO_CUT = 16  # cutting a shorter message gains nothing


class Chat:
    def __init__(self, folder: Path, room: int, thinking: bool, tokenizer: Tokenizer | None = None) -> None:
        """`room` is the most tokens that a prompt may have."""
        if tokenizer is None and not (folder / "tokenizer.json").is_file():
            raise S2SError(f"The model in {folder} has no tokenizer.json. Try llm.type=transformers.")
        self._tokenizer = tokenizer or Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._prompts = PromptEncoder(self._tokenizer)
        self._max_tokens, self._thinking = room, thinking
        config = read_json(folder / "special_tokens_map.json", optional=True)
        config |= read_json(folder / "tokenizer_config.json", optional=True)
        self._template = _template(folder, config)
        self._named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        added = self._tokenizer.get_added_tokens_decoder()
        self._hidden_tokens = {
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
        self.tool_format = self._detect_tool_format()
        self._takes_system = self._shows_system_message()

    def prompt(self, prompt: Prompt, forced: str = "") -> tuple[list[int], str]:
        """The prompt's tokens, and any start of the reply that they include: `forced`, or a thinking tag."""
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
        """The tokens that the next prompt will start with, whatever the user says after `history`."""
        prompt = replace(history, messages=(*history.messages, Message("user", _PLACEHOLDER)))
        # A trailing space would be part of the next token.
        return self._tokens(prompt, lambda text: text.rpartition(_PLACEHOLDER)[0].rstrip(" "))

    def decoder(self) -> Callable[[int], str]:
        """A function from token to text. A character that spans tokens comes with the last of them."""
        stream = DecodeStream(skip_special_tokens=False)
        return lambda token: "" if token in self._hidden_tokens else stream.step(self._tokenizer, token) or ""

    def count_tokens(self, text: str) -> int:
        return len(self._encode(self._escape_control_tokens(text)))

    def _encode(self, text: str) -> list[int]:
        # Of the tokenizer's methods, only those for a batch release the GIL.
        return self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def _tokens(self, prompt: Prompt, finish: Callable[[str], str], forced: str = "") -> list[int]:
        """A prompt that is well under the limit, as nearly all are, is rendered and encoded only once."""
        tokens = self._prompts.encode(finish(self._render(prompt.messages, prompt.tools)))
        if (
            len(tokens) + _TEMPLATE_TOKENS_PER_MESSAGE // 2 * len(prompt.messages)
            <= self._max_tokens * 7 // 8
        ):
            return tokens
        return self._prompts.encode(
            finish(self._render(self._fit_context(prompt, len(self._encode(forced))), prompt.tools))
        )

    def _fit_context(self, prompt: Prompt, reserved: int = 0) -> list[Message]:
        """Keep the system messages, the whole question, and the newest history that there is room for.

        A call sizes its history to the LLM, so this seldom has to leave anything out.
        """
        messages = list(prompt.messages) or [Message("user", "")]
        first = 1 if messages[0].role == "system" and len(messages) > 1 else 0
        last = max((i for i, m in enumerate(messages) if m.role == "user"), default=first)
        instructions, history, current_turn = messages[:first], messages[first:last], messages[last:]

        def tokens_left(*turns: Message) -> int:
            return self._max_tokens - len(self._encode(self._render([*instructions, *turns], prompt.tools)))

        def size(message: Message) -> int:
            return (
                self.count_tokens(message.text + "".join(map(repr, message.tool_calls)))
                + _TEMPLATE_TOKENS_PER_MESSAGE
            )

        def drop_oldest(count: int) -> None:
            """Drop at least `count` of the oldest messages, so that the history starts with a question."""
            while count < len(history) and history[count].role != "user":
                count += 1
            instructions.extend(m for m in history[:count] if m.role == "system")
            del history[:count]

        room = max(tokens_left(Message("user", "")), 2)
        # Drop history in large, fixed steps, so that the prompt cache is seldom invalidated.
        starts = list(itertools.accumulate(map(size, history), initial=0))
        excess, step = starts[-1] - room * 7 // 8, room // 2
        if (cut := -(-excess // step) * step) > 0:
            drop_oldest(sum(start < cut for start in starts))
        while (overflow := reserved - tokens_left(*history, *current_turn)) > 0:
            # Tool results may take half of the room from the history. The user's words are never cut.
            answers = [m for m in current_turn if m.role in ("tool", "assistant")]
            longest = max(answers, key=lambda m: self.count_tokens(m.text), default=Message("tool", ""))
            tokens = self._encode(self._escape_control_tokens(longest.text))
            surplus = min(overflow, sum(map(size, answers)) - room // 2) if history else overflow
            if surplus > 0 and len(tokens) > _MIN_TOKENS_TO_CUT:
                count = min(surplus, len(tokens) // 2)  # a half at most, so that results share the cut
                kept = self._tokenizer.decode(tokens[: -count - self.count_tokens(_CUT_MARK)]).rstrip(
                    "\ufffd"
                )
                current_turn[current_turn.index(longest)] = replace(longest, text=kept + _CUT_MARK)
            elif history:
                drop_oldest(len(history) // 2 or 1)
            elif tokens_left(Message("user", "")) < 16 or current_turn[0].role != "user":
                detail = "The instructions and tools fill the model's context. Raise llm.context."
                raise Failure("its instructions and tools fill the model's context", detail)
            else:
                raise TooLong(f"The question is {overflow} tokens too long for the model. Raise llm.context.")
        return [*instructions, *history, *current_turn]

    def _escape_control_tokens(self, text: str) -> str:
        """A zero-width space keeps a string such as <|im_end|> from becoming its control token."""
        return self._controls.sub(lambda first: first[0] + "\u200b", text.encode(errors="replace").decode())

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool]) -> str:
        calls_tools = self.tool_format is not None
        try:
            ordered = in_order(messages, tools=calls_tools, system=self._takes_system)
            return self._apply_template(ordered, tools if calls_tools else ())
        except jinja2.TemplateError as refusal:
            raise S2SError(f"The model's chat template refused the conversation: {refusal}") from refusal

    def _apply_template(self, messages: list[Message], tools: Sequence[Tool]) -> str:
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
            return _PLACEHOLDER in self._apply_template(
                [Message("system", _PLACEHOLDER), Message("user", "?")], ()
            )
        except jinja2.TemplateError:
            return False

    def _detect_tool_format(self) -> ToolCallFormat | None:
        """Render a sample call to see which format the template uses. None if it does not list tools."""
        call = ToolCall("called", '{"a": 1}', "call00001")
        exchange = [
            Message("user", "?"),
            Message("assistant", "", (call,)),
            Message("tool", "!", call_id=call.id),
        ]
        try:
            text = self._apply_template(exchange, [Tool("offered", "A tool.", {})])
        except (jinja2.TemplateError, TypeError):
            return None
        return next(
            (form for form in (TAGGED_JSON, BARE_JSON) if form.start("called") in text and "offered" in text),
            None,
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
