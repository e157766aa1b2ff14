"""Compiles, without a GPU, what an RTX 3060 would run."""

import json

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget

from s2s_handlers._engine.cuda import kernels, paged, paged_kernels
from s2s_handlers._engine.cuda.ops import GPU, KVCache
from s2s_handlers._engine.cuda.stack import WeightConverter
from s2s_handlers._engine.models.qwen3_tts.backend import Limits
from s2s_handlers._engine.models.qwen3_tts.fast.backend import FastBackend
from s2s_handlers._engine.models.qwen3_tts.fast.codec import FastCodec
from s2s_handlers._engine.models.qwen3_tts.fast.talker import FastTalker
from s2s_handlers._engine.models.qwen3_tts.network.codec import Codec
from s2s_handlers._engine.models.qwen3_tts.network.config import CODEC_FOLDER, read_config
from s2s_handlers._engine.models.qwen3_tts.network.talker import Talker
from s2s_pipelines.bench.random_qwen3 import _json_files

SHARED_MEMORY = 99 * 1024


class Ampere:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 86, 32)


def test_every_kernel_of_the_tts_compiles_and_fits_in_shared_memory(tmp_path):
    (tmp_path / CODEC_FOLDER).mkdir()
    for name, content in _json_files("1.7B", "custom_voice").items():
        (tmp_path / name).write_text(json.dumps(content))
    config, gpu = read_config(tmp_path), GPU(torch.device("meta"), 28, SHARED_MEMORY, use_pdl=False)
    triton.runtime.driver.set_active(Ampere())
    with torch.device("meta"), torch.no_grad():
        talker = FastTalker(WeightConverter(gpu, torch.bfloat16), Talker(config), 64)
        codec = FastCodec(WeightConverter(gpu, torch.float16), Codec(config.codec))
    for stack in (talker.stack, talker._predictor, codec.stack):
        del stack._layers[1:]
    backend = FastBackend(gpu, talker, codec, Limits(64, 128, 14, 256))
    gpu.compiling = True
    for step in backend.steps:
        for size in (step.sizes[0], step.sizes[-1]):
            step._function(step._table[:size].to("meta"))
    for kernel in (
        kernels.matmul,
        kernels.attention,
        kernels.sample,
        kernels.embed,
        kernels.update_conv_state,
    ):
        assert 0 <= max(it.metadata.shared for it in kernel.device_caches[0][0].values()) <= SHARED_MEMORY


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "dtype"), [(32, 8, 128, torch.bfloat16), (20, 20, 64, torch.float16)]
)
def test_paged_attention_compiles_and_fits_for_qwen3_and_whisper(heads, kv_heads, size, dtype):
    gpu = GPU(torch.device("meta"), 28, SHARED_MEMORY, use_pdl=False, compiling=True)
    triton.runtime.driver.set_active(Ampere())
    with torch.device("meta"):
        cache, pages = (
            torch.empty(1, 4096, kv_heads, 2, size, dtype=dtype),
            torch.empty(2, 64, dtype=torch.long),
        )
        kv_cache = KVCache(cache, 4096, pages)
        for rows, tiled in ((1, False), (64, True)):
            qkv = torch.empty(rows, (heads + 2 * kv_heads) * size, dtype=dtype)
            metadata = torch.empty(rows, 3, dtype=torch.long)
            paged.attend(gpu, paged.store_kv(gpu, qkv, metadata, kv_cache, 0), metadata, kv_cache, 0, tiled)
    for kernel in (paged_kernels.store_kv, paged_kernels.attend, paged_kernels.merge_splits):
        assert 0 <= max(it.metadata.shared for it in kernel.device_caches[0][0].values()) <= SHARED_MEMORY
