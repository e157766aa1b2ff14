"""Compares the in-process ways to run a chat model on the CPU. Needs the torch extra.

    python scripts/benchmarks/cpu_llm.py [--model NAME] [--threads N] [CANDIDATE ...]

Agreement: the share of float32's greedy reply tokens that a candidate also ranks first, given the same
text before them, and its mean KL divergence from float32. Speed: one 20-turn call with float32's
replies as history, candidates taking each turn in alternation; the first clause counts as 8 tokens.
"""

import argparse
import time

import numpy as np
import torch

from s2s import Job, Message, Prompt, Settings
from s2s_handlers._shared.hub import CHECKPOINT, converted, fetch
from s2s_handlers.llm.local import LocalLLM
from s2s_handlers.llm.transformers import TransformersLLM

INSTRUCTIONS = Message("system", "You are a voice assistant. Answer in one or two short spoken sentences.")
QUESTIONS = """What is the capital of Australia?|Why is the sky blue?|How long should I boil an egg?
Who wrote Pride and Prejudice?|Give me a tip for sleeping better.|What is twelve times eleven?
How do I get a wine stain out?|Tell me a fact about octopuses.|What should I see in Rome?
How far away is the moon?|Suggest a name for a grey cat.|What does a carburettor do?
How do you say thanks in Spanish?|Which planet is the largest?|What can I cook with leeks?
Explain inflation to a child.|When did the Berlin Wall fall?|How often should I water a cactus?
Recommend a film for tonight.|Why do leaves change colour?""".replace("\n", "|").split("|")
CLAUSE = 8


class HandlerCandidate:
    """One of our handlers."""

    def __init__(self, handler):
        self.handler, self.chat = handler, handler._chat

    def prepare(self, history):
        self.handler.prepare(Prompt(tuple(history)), Job())

    def reply(self, messages, limit):
        return self.handler.process(iter([Prompt(tuple(messages))]), Job(Settings(max_tokens=limit)))

    def scores(self, prompt, reply):
        network = self.handler._caches._network
        cache = network.new_cache()
        return np.array([network.forward(cache, step) for step in [prompt, *([t] for t in reply[:-1])]])


class CTranslate2:
    """Its prompt cache takes a fixed prefix only, so the history is read anew while the user speaks."""

    def __init__(self, folder, chat, threads):
        import ctranslate2

        def convert(target):
            ctranslate2.converters.TransformersConverter(str(folder)).convert(str(target), None, "int8", True)

        model = converted(list(folder.glob("*.safetensors")), "ctranslate2-benchmark", convert)
        self.generator = ctranslate2.Generator(str(model), intra_threads=threads)
        self.chat = chat

    def names(self, tokens):
        return [self.chat._tokenizer.id_to_token(token) for token in tokens]

    def prepare(self, history):
        self.prefix = self.names(self.chat.prefix(Prompt(tuple(history))))
        list(self.generator.generate_tokens(self.prefix[-1:], static_prompt=self.prefix, max_length=1))

    def reply(self, messages, limit):
        rest = self.names(self.chat.prompt(Prompt(tuple(messages)))[0])[len(self.prefix) :]
        return self.generator.generate_tokens(rest, static_prompt=self.prefix, max_length=limit)

    def scores(self, prompt, reply):
        return np.array(self.generator.forward_batch([prompt + reply[:-1]]))[0, len(prompt) - 1 :]


def log_softmax(scores):
    return scores - np.logaddexp.reduce(scores.astype(float), axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", nargs="*", default=["int8", "int4", "ctranslate2", "transformers"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    options = {"model": arguments.model, "threads": arguments.threads, "temperature": 0}
    exact = HandlerCandidate(TransformersLLM(device="cpu", dtype="float32", **options))

    def load(name):
        if name == "ctranslate2":
            return CTranslate2(fetch(arguments.model, CHECKPOINT), exact.chat, arguments.threads)
        return exact if name == "transformers" else HandlerCandidate(LocalLLM(quantization=name, **options))

    candidates = {name: load(name) for name in arguments.candidates}
    times, agreement = ({name: [] for name in candidates} for _ in range(2))
    history = [INSTRUCTIONS]
    for question in QUESTIONS:
        asked = Message("user", question)
        for name, candidate in candidates.items():
            start = time.process_time()
            candidate.prepare(history)
            ready, used = time.perf_counter(), time.process_time()
            marks = [time.perf_counter() - ready for _ in candidate.reply([*history, asked], CLAUSE)]
            times[name].append([used - start, marks[0], marks[-1], time.process_time() - used])
        answer = "".join(piece.text for piece in list(exact.reply([*history, asked], 30))[:-1])
        history += [asked, Message("assistant", answer)]

        prompt, reply = exact.chat.prompt(Prompt((INSTRUCTIONS, asked)))[0], exact.chat._encode(answer)
        with torch.inference_mode():
            scores = exact.handler._network._model(torch.tensor([prompt + reply[:-1]])).logits
        truth = log_softmax(scores[0, len(prompt) - 1 :].numpy())
        for name, candidate in candidates.items():
            guess = truth if candidate is exact else log_softmax(candidate.scores(prompt, reply))
            divergence = (np.exp(truth) * (truth - guess)).sum(1)
            agreement[name] += zip(truth.argmax(1) == guess.argmax(1), divergence, strict=True)

    length = len(exact.chat.prefix(Prompt(tuple(history))))
    print(f"{length} tokens at the end. Medians of turns 2-6 / 16-20, in ms.")
    print("| Candidate | Same token | KL | CPU to prepare | First token | First clause | Its CPU time |")
    for name in candidates:
        same, divergence = np.mean(agreement[name], axis=0)
        early, late = (1000 * np.median(times[name][turns], axis=0) for turns in (slice(1, 6), slice(15, 20)))
        spans = " | ".join(f"{a:.0f} / {b:.0f}" for a, b in zip(early, late, strict=True))
        print(f"| {name} | {same:.1%} | {divergence:.4f} | {spans} |")


if __name__ == "__main__":
    main()
