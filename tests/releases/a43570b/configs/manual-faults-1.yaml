llm:
  type: openai
  base_url: http://127.0.0.1:11434/v1
  model: llama3.2
  deadline: 8                # seconds; raise it for a slow server
  fallback: {type: local}    # loaded at start, with its own options and deadline
tts: {type: qwen3, fallback: piper}
