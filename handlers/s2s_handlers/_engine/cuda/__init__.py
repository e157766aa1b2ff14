"""The fast path on CUDA: Triton kernels, the layers built from them, and a CUDA graph per batch size."""
