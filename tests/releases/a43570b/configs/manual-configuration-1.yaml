extends: cpu    # cpu, cuda, mac or another file; left out, the hardware decides
llm: {type: openai, base_url: "http://127.0.0.1:11434/v1", model: llama3.2, api_key: "${LLM_KEY}"}
tts: {type: qwen3, voice: ryan}
conversation: {greeting: Hello.}
