"""Qwen3-TTS in the engine."""
