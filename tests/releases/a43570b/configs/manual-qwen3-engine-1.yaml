tts: {type: qwen3, profile: balanced, engine: {memory_gb: 6}}
