"""The official qwen-tts package, in a process of its own because it pins an old transformers.

`run(name, **arguments)` calls one of the functions below there. The benchmarks use it too.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[3]
PINS = ["qwen-tts==0.1.1", "transformers==4.57.3", "tokenizers==0.22.2", "huggingface-hub==0.36.2"]
PINS += ["accelerate==1.12.0", "requests==2.32.5", "urllib3==2.5.0", "charset-normalizer==3.4.4"]
PINS += ["psutil==7.1.3"]
TARGET = ROOT / ".uv" / f"qwen-tts-0.1.1-{sys.implementation.cache_tag}"


def find_uv():
    return os.environ.get("UV") or shutil.which("uv", path=ROOT / ".uv/bin") or shutil.which("uv")


def install():
    if not TARGET.is_dir():
        TARGET.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=TARGET.parent) as scratch:
            command = [find_uv(), "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
            subprocess.run([*command, "--target", f"{scratch}/new", *PINS], check=True)
            Path(scratch, "new").rename(TARGET)


def run(name, **arguments):
    install()
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch, "exchange")
        exchange.write_bytes(pickle.dumps(arguments))
        environment = os.environ | {"PYTHONPATH": str(TARGET), "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "-P", __file__, name, exchange]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return pickle.loads(exchange.read_bytes())


def _stand_in_for_unused_packages():
    from unittest.mock import MagicMock

    # transformers looks for these packages at import, and must not find the stand-ins.
    import transformers.models.mimi.modeling_mimi  # noqa: F401
    from transformers import AutoProcessor, EncodecFeatureExtractor  # noqa: F401
    from transformers.audio_utils import mel_filter_bank

    unused = "sox soundfile onnxruntime einops librosa librosa.filters torchaudio torchaudio.compliance"
    sys.modules.update({name: MagicMock() for name in [*unused.split(), "torchaudio.compliance.kaldi"]})
    sys.modules["librosa.filters"].mel = lambda sr, n_fft, n_mels, fmin, fmax: mel_filter_bank(
        n_fft // 2 + 1, n_mels, fmin, fmax, sr, norm="slaney", mel_scale="slaney"
    ).T.astype("float32")


def _load(folder):
    import torch
    from qwen_tts import Qwen3TTSModel
    from transformers import Qwen2TokenizerFast

    tts = Qwen3TTSModel.from_pretrained(str(folder), dtype=torch.float32)
    # Given a folder instead of a hub name, it swaps in another model's word splitting. Undo that.
    tts.processor.tokenizer = Qwen2TokenizerFast.from_pretrained(str(folder), fix_mistral_regex=False)
    return tts


def generate(cases):
    """For each (folder, arguments): the greedy codes and audio, and what a clone's encoders gave."""
    results, models = [], {folder: _load(folder) for folder in {folder for folder, _ in cases}}
    for folder, arguments in cases:
        tts, result = models[folder], {}
        inner = type(tts.model).generate

        def spy(*args, inner=inner, tts=tts, result=result, **kwargs):
            output = inner(tts.model, *args, **kwargs)
            result["codes"] = output[0][0].numpy()
            if clone := kwargs.get("voice_clone_prompt"):
                result["vector"] = clone["ref_spk_embedding"][0].numpy()
                result["frames"] = None if clone["ref_code"][0] is None else clone["ref_code"][0].numpy()
            return output

        tts.model.generate = spy
        if silence := arguments.pop("silence", 0):  # we add it to what the codec encodes, and to that alone
            codec = tts.model.speech_tokenizer
            codec.encode = lambda clips, sr, codec=codec, silence=silence: type(codec).encode(
                codec, [np.pad(clip, (0, silence)) for clip in clips], sr=sr
            )
        kind = {"base": "voice_clone"}.get(tts.model.tts_model_type, tts.model.tts_model_type)
        speak = getattr(tts, f"generate_{kind}")
        result["audio"] = speak(do_sample=False, subtalker_dosample=False, **arguments)[0][0]
        results.append(result)
    return results


def tokenize(folder, texts):
    tokenizer = _load(folder).processor.tokenizer
    return [tokenizer(text)["input_ids"] for text in texts]


def seconds_a_frame(folder, text, frames, runs):
    """With the default sampling, prefill and codec included, after a short warm-up."""
    tts, times = _load(folder), []
    for count in [2, *[frames] * runs]:
        start = time.perf_counter()
        (audio,), _ = tts.generate_custom_voice(text, "ryan", "english", max_new_tokens=count + 1)
        times.append((time.perf_counter() - start) / (len(audio) / 1920))
    return times[1:]


if __name__ == "__main__":
    _stand_in_for_unused_packages()
    exchange = Path(sys.argv[2])
    exchange.write_bytes(pickle.dumps(globals()[sys.argv[1]](**pickle.loads(exchange.read_bytes()))))
