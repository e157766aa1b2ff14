"""Runs handlers as chains of threads, with timeouts and fallbacks."""
