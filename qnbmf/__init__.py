"""Nonnegative/binary matrix factorization and quantum clustering on PyTorch Lightning."""

import os

# After each operation, torch's threads spin for milliseconds on the cores that our kernels need next. This ends that
# after a fraction of one. GNU OpenMP reads it when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

__version__ = "0.2.0"
