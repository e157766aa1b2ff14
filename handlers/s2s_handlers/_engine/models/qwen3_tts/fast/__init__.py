"""Qwen3-TTS as CUDA graphs."""
