# Any server that speaks OpenAI's chat API: Ollama, llama.cpp, vLLM or a hosted one.
llm:
  type: openai
  base_url: http://127.0.0.1:11434/v1
  model: llama3.2
  deadline: 15  # seconds to the first token; the default of 3.5 is too few for a model on a CPU
