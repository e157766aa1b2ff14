"""Qwen3 and Llama chat models in the engine."""
