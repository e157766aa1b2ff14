# A handler of your own, between the LLM and the TTS.
conversation:
  greeting: Hello. What can I do for you?
insert:
  after_llm:
    - type: censor.py:Censor
      words: [sorry, unfortunately]
