"""The published sizes of the models that can have random weights, by name. "tiny" is for tests."""

WHISPER_SIZES = {  # encoder layers, decoder layers, width, heads, mel bands
    "openai/whisper-large-v3-turbo": (32, 4, 1280, 20, 128),
    "openai/whisper-large-v3": (32, 32, 1280, 20, 128),
    "openai/whisper-small": (12, 12, 768, 12, 80),
    "openai/whisper-base": (6, 6, 512, 8, 80),
    "tiny": (1, 2, 128, 2, 80),
}
LLM_SIZES = {  # layers, width, MLP width, heads, key-value heads, head size
    "Qwen/Qwen3-4B-Instruct-2507": (36, 2560, 9728, 32, 8, 128),
    "Qwen/Qwen3-1.7B": (28, 2048, 6144, 16, 8, 128),
    "Qwen/Qwen3-0.6B": (28, 1024, 3072, 16, 8, 128),
    "tiny": (2, 128, 384, 4, 2, 32),
}
TTS_SIZES = {
    "Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice": "1.7B",
    "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice": "0.6B",
    "tiny": "tiny",
}
