"""What the assistant does by itself, with no LLM: see docs/reference/skills.md.

`handler.py` sits before the LLM, and turns a sentence that `matching/` knows into a call of a tool in
`tools.py`. `keeper.py` gives each call its timers and lists, and rings the timers. `hearing.py` helps
the STT to hear those sentences.
"""

from s2s_pipelines.skills.examples import suggestions

__all__ = ["suggestions"]
