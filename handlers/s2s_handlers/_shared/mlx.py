"""What every MLX handler shares."""

from s2s import Worker

# MLX keeps freed buffers for reuse, by default up to all of the memory, and every new length of text
# or speech leaves buffers of a new size.
CACHE_LIMIT_BYTES = 512 * 2**20


def mlx_worker() -> Worker:
    """The one thread that touches MLX."""
    worker = Worker.shared("mlx")
    worker.call(_limit_cache)
    return worker


def _limit_cache() -> None:
    import mlx.core as mx

    mx.set_cache_limit(CACHE_LIMIT_BYTES)
