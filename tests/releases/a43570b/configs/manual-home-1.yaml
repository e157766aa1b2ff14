conversation:
  wake_phrase: [hey Jarvis, okay kitchen]
  wake_answer: Yes?
  follow_up: 8
