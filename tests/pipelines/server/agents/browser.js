// Holds the call over WebRTC, with the rig's microphone and loudspeaker.

import * as sdk from "./node_modules/@openai/agents-realtime/dist/bundle/openai-realtime-agents.mjs";
import { converse } from "./scenario.js";

export function call({ apiKey, url, speech }) {
  return converse(sdk, { transport: "webrtc", apiKey, url, speak: () => rig.speak(speech), hearing: () => rig.loudSeconds > 0.5 });
}
