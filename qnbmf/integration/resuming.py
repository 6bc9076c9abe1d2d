"""Changes to what Lightning restores from a checkpoint."""

import warnings
from typing import Any

from torch.optim import Optimizer

from qnbmf.checkpoints import describe_optimizer


def keep_own_settings(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """Have `optimizer` keep its class and its settings when it loads the state of the one that `saved` describes."""
    if (own := describe_optimizer(optimizer)) == saved:
        return
    changed = {name: value for name, value in own["settings"].items() if saved["settings"].get(name, value) != value}
    if own["name"] == saved["name"] and not changed:
        return
    was = saved["name"] if own["name"] != saved["name"] else {name: saved["settings"][name] for name in changed}
    now = own["name"] if own["name"] != saved["name"] else changed
    warnings.warn(f"The checkpoint's optimizer was {was}. Training goes on with {now}.", stacklevel=2)

    def adjusted(optimizer: Optimizer, state: dict[str, Any]) -> dict[str, Any]:
        if own["name"] != saved["name"]:
            return optimizer.state_dict()
        return state | {"param_groups": [group | changed for group in state["param_groups"]]}

    optimizer.register_load_state_dict_pre_hook(adjusted)


def rewind(checkpoint: dict[str, Any], epochs: int) -> None:
    """Set the loops' counters in `checkpoint` to the start of the epoch that follows so many whole `epochs`."""
    if not (loop := checkpoint.get("loops", {}).get("fit_loop")):
        return
    for span in ("total", "current"):
        loop["epoch_progress"][span] = dict.fromkeys(loop["epoch_progress"][span], epochs)
    for batches in (loop["epoch_loop.batch_progress"], loop["epoch_loop.val_loop.batch_progress"]):
        batches["total"] = dict.fromkeys(batches["total"], batches["total"]["ready"])
        batches["current"], batches["is_last_batch"] = dict.fromkeys(batches["current"], 0), False
