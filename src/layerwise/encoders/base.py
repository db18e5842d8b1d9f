"""An encoder turns one kind of data into a source, the same way for `fit` and for `predict`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.hub import Origin
from layerwise.errors import InputError

# "probabilities" keeps a table that is all in [0, 1] as it is. "ink" does so only if its values lie
# mostly near 0 and 1: measurements that were merely scaled to that range are not coin flips.
ScalingRule = Literal["standard", "ink", "probabilities", "none"]
# Whether the layers need sequences of "one" length, take "any", or take them "as given" at fit.
LengthRule = Literal["one", "any", "as given"]
# A table's free text is read "never", if it is "alone", also "beside" other columns, or "always".
TextRule = Literal["never", "alone", "beside", "always"]


@dataclass(frozen=True)
class EncoderConfig:
    """How the user, and the model, want the data read."""

    kind: str = "auto"
    types: Mapping[Any, str] | None = None
    size: int | None = None
    flag_blanks: bool = False  # That a cell is blank can say something about a label.
    scaling: ScalingRule = "standard"
    window: float | None = None
    cuts_windows: bool = True  # Whether long recordings are cut when no window is given.
    lengths: LengthRule = "one"
    flat_is_series: bool = False  # For a convolution on its own, which cannot read a table.
    wants_steps: bool = False  # For recurrent layers, which cannot read images.
    text: TextRule = "never"
    pretrained: Origin | None = None
    by_character: bool = False
    expects_new_words: bool = False  # If so, words that come once are unknown in training too.
    encoder: "Encoder | None" = None  # Of a fitted bottom: it leaves nothing to be guessed.


class Encoder(ABC):
    kind: ClassVar[str]

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @property
    @abstractmethod
    def n_features_in(self) -> int: ...

    @property
    def feature_names_in(self) -> np.ndarray | None:
        return None

    def groups(self, data: Any) -> np.ndarray | None:
        """The group of each row, if the data itself names them."""
        return None

    def novelties(self, data: Any) -> dict[str, np.ndarray]:
        """For each column that has any, the rows whose value the encoding cannot express."""
        return {}

    @abstractmethod
    def encode(self, data: Any, owner: str = "the model") -> Source:
        """`owner` is who expects the data, for messages."""

    def decode(self, values: np.ndarray) -> Any:
        """Encoded rows, back in the form and units that the user gave."""
        raise InputError(f"Features cannot be turned back into {self.kind} data.")

    def decode_drawn(self, values: np.ndarray) -> Any:
        """As `decode`, for rows that a model made up: within the data's range and precision."""
        return self.decode(values)

    def log_stretch(self, values: np.ndarray) -> np.ndarray:
        """For each feature of these encoded rows, the log of the encoding's slope there.

        Added to a log density of encoded values, it gives the log density of the data.
        """
        raise InputError(f"There is no density over {self.kind} data.")

    def fill_blanks(self, data: Any, decoded: Any) -> Any:
        """A copy of the data, with each blank cell taken from these decoded rows."""
        raise InputError(f"Only a table's blanks can be filled, and this is {self.kind} data.")

    @abstractmethod
    def describe(self) -> list[str]:
        """What was guessed, a line at a time."""
