"""The torch modules that a model is put together from."""

import inspect
from typing import Any, Self

from torch import Tensor, nn


class Piece(nn.Module):
    """A module that remembers its arguments, so that a checkpoint can make it again.

    The buffers named in `resizable`, whose size only the training data decides, take on the shapes that they have in a
    `state_dict` that is loaded.
    """

    resizable: tuple[str, ...] = ()

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        piece = super().__new__(cls)
        vars(piece)["_given"] = positional, named
        return piece

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_resize)

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that this module was made with, by name."""
        positional, named = vars(self)["_given"]
        return dict(zip(inspect.signature(self.__init__).parameters, positional, strict=False)) | named  # type: ignore[misc]


def _resize(module: Piece, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in module.resizable:
        if prefix + name in state_dict:
            setattr(module, name, module.get_buffer(name).new_empty(state_dict[prefix + name].shape))
