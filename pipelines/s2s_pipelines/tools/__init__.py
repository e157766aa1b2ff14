"""The tools that a config names, ready for an LLM to call."""
