"""An assistant's calls on an MQTT broker. docs/reference/mqtt.md lists the topics."""
