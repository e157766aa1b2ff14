"""Runs Whisper, an LLM and Qwen3-TTS for many callers on one device. docs/reference/engine.md explains it.

It imports nothing else of s2s, and the handlers' side of it does not import torch.
"""

from .messages import EngineError, EngineFull

__all__ = ["EngineError", "EngineFull"]
