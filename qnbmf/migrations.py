"""What earlier releases stored, brought to the present format."""

import json
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qnbmf.errors import InputError

# What a code without exactly one part costs in `GroupNBMF`. Its points lie within a length of 1, so no error is over 4.
EXCLUSIVITY = 5.0

# Format 2 kept the buffers of features and heads in the model itself. A name moves only if the model has the new one.
_MOVED = {
    "columns.bend": ("features.0.bend", "features.1.bend"),
    "columns.weight": ("features.0.weight", "features.1.weight"),
    "contrast": ("features.0.contrast",),
    "mean": ("features.0.mean",),
    "read_out": ("head.weights",),
    **{f"read_out.{name}": (f"head.{name}",) for name in ("landmarks", "weights", "gamma")},
    **{name: (f"head.{name}",) for name in ("centre", "linear", "linear_bias", "parts_weight")},
}


def to_format_2(checkpoint: dict[str, Any], entry: dict[str, Any]) -> None:
    """Migrate a `checkpoint` of format 1, whose own record is `entry`, in place."""
    weights, scaling = checkpoint["state_dict"], checkpoint.get("hyper_parameters", {}).get("scaling", "max")
    facts = {"schema": entry["schema"], "scaling": scaling, "trained": entry.pop("initialized")}
    weights["_extra_state"] = torch.tensor(list(json.dumps(facts).encode()), dtype=torch.uint8)
    weights["scaler.limits"] = torch.zeros(2, 0)
    if "sharpness" in weights:
        weights["calibration.inverse_temperature"] = weights.pop("sharpness")
        weights["calibration.bias"] = torch.zeros(len(entry["schema"]["class_names"]))
    if (codes := entry.pop("codes", None)) is not None and codes.numel():
        entry["codes"] = codes
        if codes.is_floating_point():
            entry["fingerprints"] = torch.full((len(codes),), torch.nan, dtype=torch.float64)
        else:
            entry["annealed"] = torch.ones(len(codes), dtype=torch.bool)
    if encoder := entry.get("encoder"):
        to_format_2(encoder, encoder["qnbmf"])
        weights.pop("encoder.sharpness", None)
        weights.update({f"encoder.{name}": values for name, values in encoder["state_dict"].items()})
    entry.update(format=2, epochs=checkpoint.get("global_step", 0))


def to_format_3(checkpoint: dict[str, Any], entry: dict[str, Any]) -> None:
    """Migrate a `checkpoint` of format 2, whose own record is `entry`, in place. `upgrade_weights` does the rest."""
    weights = checkpoint["state_dict"]
    if "embedding.axes" in weights:
        prior = (weights["prior"].logit() * _shrinkage(weights["exclusivity"]) ** 2).sigmoid()
        checkpoint["hyper_parameters"].update(exclusive=bool(weights["exclusivity"]), embed=True, prior=prior.tolist())
    if backbone := entry.pop("backbone", None):
        weights["features.0._extra_state"] = torch.tensor(list(bytes.fromhex(backbone["sha256"])), dtype=torch.uint8)
    entry["format"] = 3


def upgrade_weights(old: dict[str, Tensor], new: Mapping[str, Tensor], arguments: Mapping[str, Any]) -> None:
    """Rename the `old` weights of format 2, in place, to the `new` ones of a model with these `arguments`."""
    if "embedding.axes" in old:
        _upgrade_groups(old, arguments)
    if "gains" in old and "chosen" in new:
        old["chosen"] = old["gains"][:, 0].argmax()
    if "read_out" in old and "features.0.mean" in new:
        old.setdefault("features.0._extra_state", torch.zeros(0, dtype=torch.uint8))
        if "head.weights" not in new:  # It had no classes.
            for name in ("read_out", "calibration.inverse_temperature", "calibration.bias"):
                del old[name]
        elif old["read_out"].isnan().any():
            old["read_out"] = old["read_out"][:0]
        else:  # It did not see the patches that the parts explain worst.
            old["read_out"] = functional.pad(old["read_out"], (0, 0, 0, len(old["mean"])))
    for name, places in _MOVED.items():
        for place in places:
            if name in old and name not in new and place in new:
                old[place] = old.pop(name)
    for name in new.keys() - old.keys():
        # A softmax had no calibration, and no model could tell an unusual sample.
        if name.startswith(("calibration.", "familiarity.", "features.0.reference.")):
            old[name] = new[name]


def _upgrade_groups(old: dict[str, Tensor], arguments: Mapping[str, Any]) -> None:
    """`GroupNBMF` undid its scaling before it embedded the rows, and learnt a prior and a cost of overlapping."""
    if not arguments.get("embed") or arguments.get("prior") is None:
        raise InputError("These weights are of a GroupNBMF of qnbmf 0.2. Open them with load_from_checkpoint.")
    means, weights, axes, centre, radius = (
        old.pop(f"embedding.{name}") for name in ("means", "weights", "axes", "centre", "radius")
    )
    divisor, shrinkage = old["scaler.divisor"].double(), _shrinkage(old.pop("exclusivity"))
    if arguments["kind"] in {"measurements", "embeddings"}:
        axes, means = axes * (weights * divisor)[:, None], means / divisor
    else:
        profiles = {"means": means / divisor, "weights": weights * divisor.sqrt(), "length": torch.ones(())}
        old.update({f"features.0.{name}": values for name, values in profiles.items()})
        means = torch.zeros_like(means)
    embedding = {"means": means, "axes": axes, "centre": centre, "radius": radius}
    old.update({f"features.1.{name}": values for name, values in embedding.items()})
    old["features.1.whitening"] = old.pop("whitening") * shrinkage
    old["basis"], old["offset"] = old["basis"] * shrinkage, old["offset"] * shrinkage
    del old["prior"], old["last_loss"]


def _shrinkage(exclusivity: Tensor) -> float:
    """Return the power of 2 that shrinks a space until `EXCLUSIVITY` does there what `exclusivity` did before."""
    return 2.0 ** math.floor(math.log2(EXCLUSIVITY / float(exclusivity)) / 2) if exclusivity else 1.0
