"""Buffers whose size only the training data decides."""

from typing import Any

from torch import Tensor, nn


class ResizableBuffers(nn.Module):
    """A module whose buffers in `resizable` take on the shapes that they have in a `state_dict` that it loads."""

    resizable: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_resize)


def _resize(module: ResizableBuffers, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in module.resizable:
        if prefix + name in state_dict:
            setattr(module, name, module.get_buffer(name).new_empty(state_dict[prefix + name].shape))
