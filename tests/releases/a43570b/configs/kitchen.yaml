# Always on: silent until addressed, and joined to an MQTT broker on this machine. See docs/home.md.
conversation:
  wake_phrase: hey Jarvis
mqtt:
  host: 127.0.0.1
  prefix: s2s/kitchen
