insert:
  after_llm:
    - {type: "censor.py:Censor", words: [sorry]}
