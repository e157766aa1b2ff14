"""Building blocks that the models and the CUDA code share. It imports neither of them."""
