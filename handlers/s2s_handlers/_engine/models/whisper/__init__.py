"""Whisper in the engine."""
