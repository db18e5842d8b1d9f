"""A trained encoder and decoder's answers to many rows, as text."""

from typing import cast

import torch
from torch import Tensor, nn

from layerwise.data.ragged import lengths_of
from layerwise.data.source import Source
from layerwise.encoders.sentences import LONGEST_ANSWER, Sentences
from layerwise.language.beam import beam_search
from layerwise.language.decoder import Decoder
from layerwise.training.inference import like_lengths


@torch.no_grad()
def answered(
    network: nn.Sequential,
    target: Sentences,
    source: Source,
    rows: Tensor,
    stretch: float,
    beam: int,
) -> list[str]:
    decoder = cast(Decoder, network.eval()[-1])
    answers: dict[int, str] = {}
    channels = 8 * beam if decoder.aligner else 32 * beam
    for chunk in like_lengths(source, rows, channels):
        values = source.take(rows[chunk]).values
        limits = (1.5 * stretch * lengths_of(values) + 5).long().clamp(max=LONGEST_ANSWER)
        found = beam_search(decoder, decoder.remember(network[:-1](values)), beam, limits)
        answers |= dict(zip(chunk.tolist(), map(target.decode, found), strict=True))
    return [answers[position] for position in range(len(rows))]
