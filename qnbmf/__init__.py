"""Nonnegative/binary matrix factorization and quantum clustering on PyTorch Lightning."""

__version__ = "0.3.0"
