"""The plain Qwen3-TTS network: the CPU path, and the reference for every fast path.

It imports nothing else of s2s. `config`, `prompt` and `tokenizer` work without torch.
Modules are named as the checkpoint names its tensors, so that it loads as it is.
"""
