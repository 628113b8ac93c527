"""Named views of one flat row of floats, the form in which state enters and leaves kernels and the exported graph."""

import dataclasses
import math
from typing import Any, Self, dataclass_transform

import torch
from torch import Tensor

PACKET = 8  # Kernels move rows with vector instructions when their width is a multiple of this


def shaped(*shape: int) -> Any:
    return dataclasses.field(metadata={"shape": shape})


def padded(row: Tensor) -> Tensor:
    spare = -row.shape[-1] % PACKET
    return torch.cat([row, torch.zeros(*row.shape[:-1], spare, device=row.device)], -1) if spare else row


def joined(*parts: Tensor) -> Tensor:
    """Everything in one padded row."""
    return padded(torch.cat([part.reshape(-1) for part in parts]))


@dataclass_transform(field_specifiers=(shaped,))
class Record:
    """A dataclass of `shaped` tensors and other records."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls)

    @classmethod
    def _fields(cls) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cls)  # type: ignore[arg-type]

    @classmethod
    def _sizes(cls) -> list[int]:
        return [math.prod(field.metadata["shape"]) if field.metadata else field.type.width() for field in cls._fields()]  # type: ignore[union-attr]

    @classmethod
    def width(cls) -> int:
        return math.ceil(sum(cls._sizes()) / PACKET) * PACKET

    @classmethod
    def layout(cls) -> str:
        """Every field's name and shape, in order."""
        parts = (f"{field.name}{field.metadata['shape'] if field.metadata else field.type.layout()}" for field in cls._fields())  # type: ignore[union-attr]
        return f"({' '.join(parts)})"

    @classmethod
    def unpack(cls, rows: Tensor) -> Self:
        """Views into (..., width) rows."""
        sizes = cls._sizes()
        parts = zip(cls._fields(), rows[..., : sum(sizes)].split(sizes, -1), strict=True)
        return cls(*(
            part.reshape((*rows.shape[:-1], *field.metadata["shape"])) if field.metadata else field.type.unpack(part)  # type: ignore[union-attr]
            for field, part in parts
        ))  # fmt: skip

    @classmethod
    def zeros(cls) -> Self:
        return cls.unpack(torch.zeros(cls.width()))

    def pack(self) -> Tensor:
        """One robot's row."""
        return joined(*(value.pack() if isinstance(value, Record) else value for value in vars(self).values()))

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def where(self, condition: Tensor, otherwise: Self) -> Self:
        """This record where `condition` holds, and `otherwise` elsewhere. Tensors have a method of the same name."""
        return type(self)(*(a.where(condition, b) for a, b in zip(vars(self).values(), vars(otherwise).values(), strict=True)))
