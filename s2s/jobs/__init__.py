"""Runs handlers as chains of threads. Read `chain` and `step` first; timeouts and fallbacks wrap a step."""
