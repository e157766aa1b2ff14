llm: {type: openai, base_url: "http://127.0.0.1:11434/v1", model: qwen3, extra_body: {reasoning_effort: none}}
