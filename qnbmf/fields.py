"""Fields of frozen dataclasses that hold a tensor where it lies, and copy it to the host only if it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from torch import Tensor

T = TypeVar("T")


@dataclass(slots=True)
class _Held:
    """Values as they were given, and their copy on the host once there is one."""

    given: Any
    array: Any


class ReadAsArray(Generic[T]):
    """A field that may hold a tensor on any device, and reads back as an array. The first read makes the only copy."""

    def __init__(self, convert: Callable[[str, Tensor], T]) -> None:
        self.convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: object, values: T | Tensor) -> None:
        instance.__dict__[self.name] = _Held(values, None if isinstance(values, Tensor) else values)

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            raise AttributeError(self.name)  # This tells `dataclass` that the field has no default.
        held = instance.__dict__[self.name]
        if held.array is None and held.given is not None:
            held.array = self.convert(self.name, held.given)
        return held.array


def given(instance: object, name: str) -> Any:
    """Return what a `ReadAsArray` field holds, without copying it."""
    return instance.__dict__[name].given


def assign(instance: object, **fields: Any) -> None:
    """Set fields of a frozen dataclass."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
