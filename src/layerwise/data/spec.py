"""What a layer is told about its input."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from layerwise.limits import MOST_ROW_VALUES, check_limit
from layerwise.records import saved

# "binary" also covers probabilities and grey levels: anything in [0, 1].
Unit = Literal["real", "binary", "categorical"]


@saved
@dataclass(frozen=True)
class Block:
    """Adjacent features of one type. A categorical block is one column, one-hot encoded."""

    unit: Unit
    size: int
    name: str = ""
    levels: int = 0  # How many different values a table's column was seen to take; 0 if unknown.


@saved
@dataclass(frozen=True)
class Spec:
    """The shape of one row, `(features,)` or `(channels, *space)`, and its types along axis 0."""

    shape: tuple[int, ...]
    blocks: tuple[Block, ...]
    kind: str = ""  # Of the data, if this is not yet a layer's output.
    ragged: bool = False  # Rows are sequences of any length; the shape has a typical one.
    # Of text, whose steps number them from 1.
    words: tuple[str, ...] = field(default=(), repr=False)
    beside: "Spec | None" = None  # Of a table's other columns, whose features precede the words.

    def __post_init__(self) -> None:
        if not self.ragged:
            check_limit(self.size, MOST_ROW_VALUES, f"The size of a row shaped {self.shape}")

    @classmethod
    def of(cls, *shape: int, unit: Unit = "real", kind: str = "", ragged: bool = False) -> "Spec":
        return cls(shape, (Block(unit, shape[0]),), kind, ragged)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def space(self) -> tuple[int, ...]:
        return self.shape[1:]

    @property
    def is_sequence(self) -> bool:
        return len(self.shape) == 2

    @property
    def width(self) -> int:
        """How many features a flat layer gets: a ragged row is averaged over its steps."""
        return self.shape[0] if self.ragged else self.size

    def flat(self) -> "Spec":
        positions = math.prod(self.space)
        blocks = (dataclasses.replace(b, size=b.size * positions) for b in self.blocks)
        return Spec((self.size,), tuple(blocks))

    def mask(self, unit: Unit) -> np.ndarray:
        """Which features of a flattened row have this type."""
        sizes = [block.size * math.prod(self.space) for block in self.blocks]
        return np.repeat([block.unit == unit for block in self.blocks], sizes)

    def categories(self) -> list[slice]:
        """Where each categorical column lies in a row."""
        ends = np.cumsum([block.size for block in self.blocks]).tolist()
        return [
            slice(end - block.size, end)
            for block, end in zip(self.blocks, ends, strict=True)
            if block.unit == "categorical"
        ]
