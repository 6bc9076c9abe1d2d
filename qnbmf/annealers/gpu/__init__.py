"""The H step and the W step on a CUDA GPU. Only `plans` can be imported without Triton."""
