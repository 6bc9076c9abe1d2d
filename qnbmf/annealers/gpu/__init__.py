"""The H step on a CUDA GPU. Only `plans` can be imported without Triton."""
