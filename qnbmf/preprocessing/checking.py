"""Checks on the rows and labels that a model is given."""

import torch
from torch import Tensor

from qnbmf import cells
from qnbmf.checks import first_bad_cell
from qnbmf.errors import InputError
from qnbmf.schema import Schema


def check_rows(rows: Tensor, schema: Schema, *, nonnegative: bool, missing: bool) -> None:
    """Refuse `rows`, shape (samples, features), of another width or with a value that the model cannot take."""
    if rows.shape[1] != schema.features:
        raise InputError(f"The model takes samples of {schema.features} features, and these have {rows.shape[1]}.")
    stored = cells.stored(rows).detach()
    ends = torch.stack(stored.aminmax()) if stored.numel() else stored  # On all threads, or on the GPU.
    if not first_bad_cell(ends.cpu().numpy(), nonnegative=nonnegative, missing=False):
        return
    values = stored.cpu().numpy()
    if fault := first_bad_cell(values, nonnegative=nonnegative, missing=missing):
        index, complaint = fault
        sample, feature = rows.indices()[:, index].tolist() if rows.is_sparse else divmod(index, rows.shape[1])
        name = f'"{schema.feature_names[feature]}"' if schema.feature_names else feature
        raise InputError(f"Sample {sample} of a batch, feature {name}: {values.flat[index]:g} {complaint}")


def check_labels(labels: Tensor, schema: Schema) -> None:
    """Refuse a label that names none of the classes."""
    if len(unknown := labels[(labels < 0) | (labels >= schema.classes)]):
        raise InputError(f"Label {int(unknown[0])} is not one of the model's classes, 0 to {schema.classes - 1}.")
