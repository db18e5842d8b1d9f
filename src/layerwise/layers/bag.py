"""A linear model of a text's words, their stems and pairs of them, as a layer."""

from typing import final

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import filled, lengths_of, padding
from layerwise.data.spec import Spec
from layerwise.layers.base import Layer
from layerwise.ops.cost import Costed
from layerwise.records import saved

_STEMS = (4, 6, 5)  # Letters: of two stems that count alone, and of the one that is paired.


@saved
@final
class Bag(Layer):
    """Each of its outputs is a weighted sum over the TF-IDF vector of `terms` terms."""

    lengths, reads_words = "any", True

    def __init__(self, n_components: int, terms: int) -> None:
        self.n_components = n_components
        self.terms = terms

    @property
    def title(self) -> str:
        return f"Bag({self.terms:,} terms)"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return BagModule(Terms(spec), self.terms, self.n_components), Spec.of(self.n_components)


class Terms(nn.Module):
    """A number for each term of each text, in order, with 0 for none. A word's is its own."""

    stems: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.base = len(spec.words) + 1
        stems = [pd.factorize(np.array([w[:n] for w in spec.words], object))[0] for n in _STEMS]
        numbers = functional.pad(torch.tensor(np.stack(stems, 1) + 1), (0, 0, 1, 0))
        self.register_buffer("stems", numbers, persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        words = filled(values, padding(values))[:, 0].long()
        short, long, paired = self.stems[words].unbind(2)
        following = functional.pad(paired, (0, 1))[:, 1:]
        pairs = (paired * self.base + following) * (following > 0)
        terms = [
            (t + i * self.base) * (words > 0) * (t > 0)
            for i, t in enumerate([words, short, long, pairs])
        ]
        return torch.cat(terms, dim=1).sort(1).values


class BagModule(Costed):
    """Its first term is 0, which stands for all that are not known and weighs nothing."""

    known: Tensor
    rarity: Tensor
    weight: Tensor

    def __init__(self, terms: Terms, count: int, outputs: int) -> None:
        super().__init__()
        self.terms, self.multiplications = terms, 1
        self.register_buffer("known", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("rarity", torch.zeros(count))
        self.register_buffer("weight", torch.zeros(count, outputs))

    def entries(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The TF-IDF vectors, of about unit length: each term's place in `known`, and its value."""
        terms = self.terms(values)
        places = _search(self.known, terms)
        places = places * (self.known[places] == terms)

        def comes_again(after: int) -> Tensor:
            return functional.pad(terms, (0, after))[:, after:] == terms

        # About 1 + log(count), at a term's first place.
        counts = 1 + 0.7 * sum(comes_again(after).float() for after in (1, 3, 7))
        # By its known terms' norm, a new text would outweigh one from training.
        norms = lengths_of(values)[:, None] ** 0.5
        return places, is_first(terms) * counts * self.rarity[places] / norms

    def forward(self, values: Tensor) -> Tensor:
        places, amounts = self.entries(values)
        return (self.weight[places] * amounts[..., None]).sum(1)


def is_first(terms: Tensor) -> Tensor:
    return functional.pad(terms, (1, 0))[:, :-1] != terms


def _search(ordered: Tensor, keys: Tensor) -> Tensor:
    """The last place at or below each key. ONNX has no `searchsorted`."""
    places = torch.zeros_like(keys)
    for bit in reversed(range(len(ordered).bit_length())):
        further = (places + 2**bit).clamp(max=len(ordered) - 1)
        places = torch.where(ordered[further] <= keys, further, places)
    return places
