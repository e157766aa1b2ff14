"""The fast path on CUDA: Triton kernels, the layers written with them, and a graph for each batch size."""
