"""Decides whether the LLM is the preset's own, and so should be kept honest."""

from typing import Any

from s2s import Handler
from s2s_pipelines.config import Config, Stage, hardware, presets
from s2s_pipelines.config.schema import INSTRUCTIONS
from s2s_pipelines.honesty import wording
from s2s_pipelines.honesty.llm import HonestLLM
from s2s_pipelines.skills.matching import conversions, sums

# A sum or a conversion that gets past the skill was misheard or is too hard.
UNREAD_MATHS = {wording.UNREAD_SUM: sums.asks_for_one, wording.UNREAD_CONVERSION: conversions.asks_for_one}


def kept_honest(config: Config, stage: Stage, llm: Handler[Any, Any]) -> Handler[Any, Any]:
    """`llm` itself, if the config gives it another model, or instructions or tools of its own.

    `stage` is the config's LLM or its fallback. A fallback is the small LLM by default, whatever the preset.
    """
    is_fallback = stage is not config.llm
    model = stage.options.get("model") or (is_fallback and stage.defaults.get("model"))
    is_tiny = model == presets.SMALL_LLM["model"]
    if not model or not ((is_fallback and is_tiny) or model == _presets_model(config)):
        return llm
    if config.conversation.instructions != INSTRUCTIONS or config.agents or config.insert.before_llm:
        return llm
    # With an LLM that cannot call them, tools serve only the config's commands.
    if llm.calls_tools and (
        config.tools.functions or config.tools.mcp or (config.mqtt and config.mqtt.tools)
    ):
        return llm
    skills = config.active_skills
    return HonestLLM(
        llm, INSTRUCTIONS, skills, tiny=is_tiny, unread=UNREAD_MATHS if "maths" in skills else None
    )


def _presets_model(config: Config) -> object:
    return presets.preset(config.preset, hardware.detect())["llm"].get("model")
