"""What the encoders of series and of sound share: windows, and a fixed or a free length."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from layerwise.data.ragged import RaggedSource, stretched
from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.errors import InputError
from layerwise.records import saved


@saved
@dataclass(frozen=True)
class Framing:
    """How recordings become rows."""

    steps: int  # Of a typical row.
    window: int | None
    mode: str  # Rows have "any" length, must be "equal", or are "stretched" to `steps`.

    @classmethod
    def learn(
        cls, lengths: Sequence[int], window: int | None, guess: int | None, config: EncoderConfig
    ) -> "Framing":
        """`window` is the user's, and `guess` what suits these recordings."""
        window = window or (guess if config.cuts_windows else None)
        cut = np.minimum(lengths, window or np.inf)
        if cut.min() == cut.max():
            mode = "any" if config.lengths == "any" else "equal"
        else:
            mode = "stretched" if config.lengths == "one" else "any"
        return cls(int(np.median(cut)), window, mode)

    def source(self, recordings: Iterable[np.ndarray], owner: str) -> Source:
        source = RaggedSource.of(recordings, self.window)
        if self.mode == "any" or bool((source.lengths == self.steps).all()):
            return source
        if self.mode == "equal":
            odd = int(source.lengths[source.lengths != self.steps][0])
            raise InputError(
                f"X has {odd} features, but {owner} is expecting {self.steps} features as input: "
                "its layers need recordings of as many steps as they were trained on."
            )
        rows = torch.arange(len(source)).split(1)
        same = (stretched(source.take(row).values, self.steps)[0].T.numpy() for row in rows)
        result = RaggedSource.of(same)
        result.recordings = source.recordings
        return result


class SequenceEncoder(Encoder):
    framing: Framing
    step: ClassVar[float] = 1  # In the unit that the user counts in.

    @property
    @abstractmethod
    def n_channels(self) -> int: ...

    @abstractmethod
    def recordings(self, data: Any) -> Iterator[np.ndarray]:
        """Each at unit scale, as float32 shaped `(steps, channels)`, with no NaN."""

    @property
    def spec(self) -> Spec:
        is_ragged = self.framing.mode == "any"
        return Spec.of(self.n_channels, self.framing.steps, kind=self.kind, ragged=is_ragged)

    def encode(self, data: Any, owner: str = "the model") -> Source:
        return self.framing.source(self.recordings(data), owner)

    def windows(self, data: Any) -> pd.DataFrame:
        source = RaggedSource.of(self.recordings(data), self.framing.window)
        start = source.offsets()
        spans = {"start": start, "end": start + source.lengths}
        return pd.DataFrame(
            {"row": source.recordings} | {k: v.numpy() * self.step for k, v in spans.items()}
        ).round(6)
