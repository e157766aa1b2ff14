# Any server that speaks OpenAI's chat API: Ollama, llama.cpp, vLLM or a hosted one.
llm:
  type: openai
  base_url: http://127.0.0.1:11434/v1
  model: llama3.2
