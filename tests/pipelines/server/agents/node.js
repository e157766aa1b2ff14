// node node.js URL: holds the call over a WebSocket, and prints its report.

import * as sdk from "@openai/agents/realtime";
import { converse } from "./scenario.js";

const transport = new sdk.OpenAIRealtimeWebSocket();
let loud = false;
transport.on("audio", ({ data }) => (loud ||= new Int16Array(data).some((sample) => sample > 5000)));

// Half a second of a tone, and then silence.
const speech = Int16Array.from({ length: 84_000 }, (_, index) => (index < 12_000 ? 9000 * Math.sin(index / 17) : 0));
const speak = (session) => session.sendAudio(speech.buffer);
console.log(JSON.stringify(await converse(sdk, { transport, apiKey: "unused", url: process.argv[2], speak, hearing: () => loud })));
