"""A trained model, with its scaling and its backbone, as a graph that runs without qnbmf."""

from qnbmf.export.graphs import export_onnx, export_program
from qnbmf.export.portable import Portable

__all__ = ["Portable", "export_onnx", "export_program"]
