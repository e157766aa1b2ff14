mqtt:
  host: homeassistant.local
  username: kitchen
  password: ${MQTT_PASSWORD}
  prefix: s2s/kitchen
