"""From a typed Python function to a tool: its schema, and the check of a call's arguments."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, cast

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from s2s import S2SError, Tool
from s2s_pipelines.config.registry import import_location, nearest

_ARGUMENTS = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class Function:
    """Made from a function, or from its `module:name` or `file.py:name`. A bad one raises ValueError."""

    def __init__(self, source: str | Callable[..., Any]) -> None:
        function = _find(source) if isinstance(source, str) else source
        if not inspect.isroutine(function):
            raise ValueError("expected a function, such as file.py:name")
        name, description = function.__name__, inspect.getdoc(function)
        if not description or not re.fullmatch(r"\w{1,64}", name, re.ASCII):
            raise ValueError(f"{name} needs an ASCII name and a docstring: the LLM chooses a tool by them")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ValueError(f"{name} must return its result, not yield it")
        for p in inspect.signature(function).parameters.values():
            if p.annotation is p.empty or p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise ValueError(f"{name}({p}): each argument must be named and have a type annotation")

        @functools.wraps(function)
        def collect(*args: Any, **kwargs: Any) -> Callable[[], Any]:
            """Validate now and call later, so that an error in the body is not taken for a bad argument."""
            return functools.partial(function, *args, **kwargs)

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(cast(Any, collect), config=_ARGUMENTS)
            schema = self._adapter.json_schema()
        except (PydanticUserError, NameError) as error:
            raise ValueError(f"{name} takes what JSON cannot give: {str(error).split('. ')[0]}") from None
        for argument in schema["properties"].values():
            argument.pop("title", None)  # it repeats the name, in every prompt
        self.source = source if isinstance(source, str) else f"{function.__module__}:{name}"
        self.spec = Tool(name, description, schema)

    def __call__(self, arguments: str) -> Any:
        if not self.spec.parameters["properties"]:  # small models invent arguments, which we ignore
            arguments = "{}"
        try:
            call = self._adapter.validate_json(arguments.strip() or "{}")
        except ValidationError as error:  # brief, so that the LLM can try again
            problems = [f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors()]
            raise S2SError("; ".join(problems)) from None
        return call()


def _find(source: str) -> Any:
    location, _, name = source.rpartition(":")
    if not location:
        raise ValueError(f"expected file.py:function or module:function, not {source!r}")
    try:
        module = import_location(location)
    except S2SError as error:
        raise ValueError(str(error)) from error
    if not hasattr(module, name):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise ValueError(f"{location} has no function {name!r}. {nearest(name, functions)}")
    return getattr(module, name)
