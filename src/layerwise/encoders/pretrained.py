"""The encoder that turns images or texts into a pretrained model's features."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from layerwise.data.source import Source, TensorSource
from layerwise.data.spec import Spec
from layerwise.encoders.base import Encoder, EncoderConfig
from layerwise.encoders.corpus import text_or_words
from layerwise.encoders.hub import Origin, backbone
from layerwise.encoders.image import ImageEncoder
from layerwise.encoders.text import TextEncoder
from layerwise.errors import InputError, listing
from layerwise.hardware import choose_device, precision
from layerwise.records import saved

_AT_ONCE = 32
_FULL_SIDE = 224


@saved
@final
@dataclass(frozen=True)
class PretrainedEncoder(Encoder):
    """Encoding happens once in a fit, so everything after it sees only a table of features."""

    inner: ImageEncoder | TextEncoder
    origin: Origin
    side: int  # That images are shown at.
    width: int

    @classmethod
    def learn(cls, parts: Sequence[Any], config: EncoderConfig) -> "PretrainedEncoder":
        assert config.pretrained is not None
        model, side = backbone(config.pretrained), 0
        inner: ImageEncoder | TextEncoder
        if model.kind == "text":
            inner = TextEncoder.reader(parts, config)
            if inner.beside:
                raise InputError(
                    "A pretrained model reads text alone, but there are other columns too: "
                    f"{listing(b.name for b in inner.beside.blocks)}. Give them the type 'drop'."
                )
        else:
            inner = ImageEncoder.learn(parts, config, largest=_FULL_SIDE)
            if inner.shape[0] not in (1, 3):
                raise InputError(
                    f"A pretrained model needs grey or colour, not {inner.shape[0]} channels."
                )
            side = model.side(config.size)
        encoder = cls(inner, config.pretrained, side, 0)
        return dataclasses.replace(encoder, width=encoder.features(parts[0][:1]).shape[1])

    @property
    def kind(self) -> str:  # type: ignore[override]
        return self.inner.kind

    @property
    def spec(self) -> Spec:
        return Spec.of(self.width, kind="features")

    @property
    def n_features_in(self) -> int:
        return self.inner.n_features_in

    @property
    def feature_names_in(self) -> np.ndarray | None:
        return self.inner.feature_names_in

    def groups(self, data: Any) -> np.ndarray | None:
        return self.inner.groups(data)

    def encode(self, data: Any, owner: str = "the model") -> Source:
        return TensorSource(self.features(data))

    @torch.no_grad()
    def features(self, data: Any) -> Tensor:
        """Each row has a mean square of 1."""
        model, device = backbone(self.origin), choose_device("auto")
        model.model.to(device)
        if isinstance(self.inner, TextEncoder):
            documents = (text_or_words(d, i) for i, d in enumerate(self.inner.documents(data)))
            texts = pd.Series(
                [d if isinstance(d, str) else " ".join(d) for d in documents], dtype=object
            )
            order = torch.tensor(texts.str.len().argsort(stable=True).to_numpy())
            parts = [model.of_texts(texts[rows.tolist()]) for rows in order.split(_AT_ONCE)]
            found = torch.cat(parts).cpu()[order.argsort()]
        else:
            with precision(device, math.inf):
                found = torch.cat(
                    [
                        model.of_images(part.to(device), self.side).cpu()
                        for part in self._images(data)
                    ]
                )
        return functional.normalize(found.float()) * found.shape[1] ** 0.5

    def _images(self, data: Any) -> Iterator[Tensor]:
        for start in range(0, len(data), _AT_ONCE):
            source = self.inner.encode(data[start : start + _AT_ONCE])
            yield source.take(torch.arange(len(source))).values

    def describe(self) -> list[str]:
        seen = f", from {self.side}x{self.side} pixels" * bool(self.side)
        return [
            f"{self.width:,} features by {self.origin.name} at {self.origin.revision[:19]}{seen}"
        ]
