"""A `Portable` model as torch's program, and as an ONNX file."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from qnbmf import __version__
from qnbmf.errors import InputError, QnbmfError, require
from qnbmf.export.portable import Portable
from qnbmf.models import Model
from qnbmf.output import replacing

FORMAT = 1  # Of the input, the outputs and the metadata.
TRIED_TORCH = "2.14"  # Older exporters may lack an operation that we need, such as the loop.


def export_program(model: Model, missing: bool = False) -> ExportedProgram:
    """Return a trained model as a program of `torch.export`, for any batch size.

    Args:
        model: Any trained model except a quantum one.
        missing: Whether NaN marks a missing cell, even if the training data had none.
    """
    module = Portable(model, missing)
    with _exporting(model):
        return _program(module)


def export_onnx(model: Model, path: str | Path, missing: bool = False, overwrite: bool = False) -> dict[str, str]:
    """Write a trained model as one ONNX file, for any batch size, and return the file's metadata.

    Args:
        model: Any trained model except a quantum one.
        path: Where to write the file.
        missing: Whether NaN marks a missing cell, even if the training data had none.
        overwrite: Whether a file at `path` may be replaced.
    """
    check_free(path := Path(path), overwrite)
    require("onnxscript", "onnx")
    runtime = require("onnxruntime", "onnx")
    module = Portable(model, missing)
    metadata = _metadata(module, model)
    with replacing(path) as partial, _exporting(model):
        program = _program(module)
        names = {"input_names": ["samples"], "output_names": program.call_spec.out_spec.context}
        graph = torch.onnx.export(program, dynamic_shapes=[{0: "batch"}], verbose=False, **names)
        assert graph is not None
        graph.model.metadata_props.update(metadata)
        _tidy(graph.model)
        partial.write_bytes(graph.model_proto.SerializeToString())
        runtime.InferenceSession(partial).run(None, {"samples": module.example()[:1].numpy()})
        check_free(path, overwrite)
    return metadata


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse a `path` that is a folder, or a file that may not be replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite to replace it.")


def _program(module: Portable) -> ExportedProgram:
    sizes = [{0: torch.export.Dim.DYNAMIC}]
    with torch.no_grad():
        return torch.export.export(module, (module.example(),), dynamic_shapes=sizes, strict=False)


def _tidy(model: Any) -> None:
    """Drop the stack traces, which hold the user's paths, and unused constants, of which ONNX Runtime would warn."""
    for graph in model.graphs():
        for node in graph:
            node.metadata_props.clear()
        for name in [name for name, value in graph.initializers.items() if not value.uses()]:
            del graph.initializers[name]


@contextlib.contextmanager
def _exporting(model: Model) -> Iterator[None]:
    """Hold back the exporter's notes on its own workings, and turn its pages of advice on a failure into one line."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (QnbmfError, OSError):
        raise
    except Exception as error:  # torch, onnxscript and the runtime share no base.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        advice = "Your own features, head or network must not branch on a value or on the size of the batch."
        if torch.__version__ < TRIED_TORCH:
            advice = f"Upgrade torch from {torch.__version__} to {TRIED_TORCH}, whose exporter can write more."
        raise InputError(f"This {type(model).__name__} cannot be exported: {cause.rstrip('.')}. {advice}") from error
    finally:
        logging.disable(before)


def _metadata(module: Portable, model: Model) -> dict[str, str]:
    schema = module.schema
    if schema.is_image:
        meaning = "images as (channels, height, width), with pixels "
        meaning += "from 0 to 1" if schema.unit_pixels else "in the units of the training data"
    else:
        meaning = "rows in the units of the training data, not scaled"
    meaning += ". NaN marks a missing cell." if module.takes_missing else ". No cell may be missing."
    shape = ", ".join(map(str, ["batch", *schema.shape]))
    return {
        "format": str(FORMAT),
        "model": f"{type(model).__name__} of qnbmf {__version__}",
        "samples": f"{str(module.dtype).removeprefix('torch.')} ({shape}): {meaning}",
        "feature_names": json.dumps(schema.feature_names, ensure_ascii=False),
        "class_names": json.dumps(schema.class_names if model.needs_labels else [], ensure_ascii=False),
    }
