# Everything but the VAD and the turn stage runs elsewhere. Set OPENAI_API_KEY first.
extends: cpu
stt: {type: openai, base_url: "https://api.openai.com/v1", model: whisper-1, api_key: "${OPENAI_API_KEY}"}
llm: {type: openai, base_url: "https://api.openai.com/v1", model: gpt-4o-mini, api_key: "${OPENAI_API_KEY}"}
tts: {type: openai, base_url: "https://api.openai.com/v1", model: tts-1, api_key: "${OPENAI_API_KEY}"}
