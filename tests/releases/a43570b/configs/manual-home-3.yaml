llm: {type: openai, base_url: "http://127.0.0.1:11434/v1", model: llama3.2}
mqtt:
  tools:
    kitchen_light:
      description: Switch the kitchen light on or off.
      topic: zigbee2mqtt/kitchen/set
      payloads: {on: {state: ON}, off: {state: OFF}}
    heating:
      description: Set the heating, in degrees Celsius.
      topic: home/heating/target
      range: [5, 25]
