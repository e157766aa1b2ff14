server:
  ice_servers:
    - {urls: "turn:turn.example.org:3478", username: s2s, credential: "${TURN_PASSWORD}"}
