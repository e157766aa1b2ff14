// The conversation, drawn from the server's events. Everything said is set as text, never as markup.

const STAGES = {
  vad_ms: ["VAD", "Noticing that you had stopped"],
  stt_ms: ["STT", "Transcribing what you said"],
  llm_ms: ["LLM", "Writing the first clause"],
  tts_ms: ["TTS", "Making the first audio"],
  wait_ms: ["Wait", "Ready, and making sure that you had finished"],
};
const FULL_BAR_MS = 2500; // one scale for every reply, so that bars compare

const log = document.getElementById("log");
const list = document.getElementById("transcript");
const messages = new Map(); // by item id

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function open(id, role) {
  if (!messages.has(id)) {
    const words = element("span", "words");
    const line = element("p", "", words);
    line.dir = "auto";
    const speaker = element("span", "unseen", role === "user" ? "You: " : "Assistant: ");
    const row = list.appendChild(element("li", `${role} open`, speaker, line));
    messages.set(id, { row, line, words });
  }
  return messages.get(id);
}

function finish(id, text, label) {
  const message = messages.get(id);
  if (!message) return;
  if (!text) {
    message.row.remove();
    messages.delete(id);
    return;
  }
  message.row.classList.remove("open");
  message.words.textContent = text;
  if (label && !message.line.querySelector(".cut")) message.line.append(element("span", "cut", label));
}

function delayChart(delays) {
  const bar = element("div", "bar");
  const legend = element("div", "stages");
  bar.style.width = `${(100 * delays.total_ms) / FULL_BAR_MS}%`;
  for (const [key, [name, meaning]] of Object.entries(STAGES)) {
    if (!delays[key]) continue;
    bar.appendChild(element("i", key)).style.flex = delays[key];
    legend.appendChild(element("span", key, `${name} ${delays[key]}`)).title = `${meaning}: ${delays[key]} ms`;
  }
  const total = element("strong", "", `${delays.total_ms} ms`);
  total.title = "From your last sound to the reply's first, at the server";
  return element("div", "delay", total, bar, legend);
}

const handlers = {
  "input_audio_buffer.speech_started": (event) => open(event.item_id, "user"),
  "s2s.partial_transcript": (event) => (open(event.item_id, "user").words.textContent = event.text),
  "s2s.turn_dropped": (event) => finish(event.item_id, ""),
  "conversation.item.input_audio_transcription.completed": (event) => finish(event.item_id, event.transcript),
  "conversation.item.added": ({ item }) => {
    if (item.role === "system") return; // it is for the LLM, and nobody said it
    open(item.id, item.role);
    if (item.content[0]?.text) finish(item.id, item.content[0].text);
  },
  "response.output_audio_transcript.delta": (event) => messages.get(event.item_id)?.words.append(event.delta),
  "s2s.delays": (event) => messages.get(event.item_id)?.row.append(delayChart(event.delays)),
  "s2s.heard": (event) => finish(event.item_id, event.text, "interrupted"),
  "response.done": ({ response }) => {
    const label = { cancelled: "interrupted", failed: "failed" }[response.status];
    for (const item of response.output) finish(item.id, item.content[0].transcript, label);
  },
};

// Follow the newest line, unless the reader has scrolled up.
let following = true;
let lastTop = 0;
log.addEventListener("scroll", () => {
  if (log.scrollHeight - log.scrollTop - log.clientHeight < 40) following = true;
  else if (log.scrollTop < lastTop) following = false;
  lastTop = log.scrollTop;
});
const follower = new ResizeObserver(() => following && log.scrollTo(0, log.scrollHeight));
follower.observe(list);
follower.observe(log);

export function show(event) {
  handlers[event.type]?.(event);
}

// The next call starts with no memory of this one, so a rule divides them.
export function endCall() {
  for (const [id, { row, words }] of messages) {
    const cut = row.matches(".assistant.open") ? "interrupted" : null;
    finish(id, words.textContent, cut);
  }
  if (messages.size) list.append(element("li", "divider", "Call ended"));
  messages.clear();
}
