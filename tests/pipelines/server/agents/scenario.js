// One call through OpenAI's Agents SDK, the same in node and in a browser: a spoken question,
// a tool call, its answer, an interruption, and an edit of the history.

export async function converse({ RealtimeAgent, RealtimeSession, tool }, { transport, apiKey, url, speak, hearing }) {
  const report = { events: [], errors: [], asked: [] };
  const weather = tool({
    name: "weather",
    description: "The weather in a city.",
    parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"], additionalProperties: false },
    execute: async ({ city }) => (report.asked.push(city), "sunny"),
  });
  const session = new RealtimeSession(new RealtimeAgent({ name: "Forecaster", instructions: "Be brief.", tools: [weather] }), { transport });
  session.on("error", (error) => report.errors.push(JSON.stringify(error)));
  session.on("transport_event", (event) => event.event_id && report.events.push(event));

  async function until(what, condition) {
    for (const giveUp = Date.now() + 45_000; !condition(); await new Promise((resolve) => setTimeout(resolve, 20))) {
      if (Date.now() > giveUp) throw new Error(`Never saw ${what}: ${report.errors} ${JSON.stringify(session.history)}`);
    }
  }
  const words = () => session.history.map((item) => item.output ?? item.content?.[0]?.transcript);
  const count = (type) => report.events.filter((event) => event.type === type).length;

  await session.connect({ apiKey, url });
  await until("the tools accepted", () => report.events.some((event) => event.session?.tools.length));
  speak(session);
  await until("the answer", () => hearing() && count("response.output_audio_transcript.delta") > 1);
  speak(session);
  await until("the second answer", () => words().includes("Fine."));
  report.words = words();
  session.updateHistory(session.history.slice(1));
  await until("the deletion", () => count("conversation.item.deleted"));
  session.close();
  return report;
}
