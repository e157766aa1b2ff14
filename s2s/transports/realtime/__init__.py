"""OpenAI's Realtime protocol, translated to and from a `Call`. Its wire names live only here.

`requests`, `options` and `setup` read what a client sends, `announcer` and `items` write what it is told,
and `session` joins them to a call. The WebSocket and WebRTC transports carry a session's messages.
Pacing, limits and hanging up belong to `s2s.transports.line`.
"""
