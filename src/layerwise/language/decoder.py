"""A recurrent decoder with attention, and its loss."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.data.ragged import filled, lengths_of, padding
from layerwise.data.source import Batch, Source
from layerwise.data.spec import Spec
from layerwise.ops.cost import Costed, multiplications
from layerwise.ops.noise import Dropout
from layerwise.training.augment import augment
from layerwise.training.objective import Objective

STOP = 0  # It also comes before the first word, and is the blank of an alignment.
ALIGNMENT_SHARE = 0.5
_SMOOTHING = 0.1
_ROW_BLOCK = 128  # Each new size of a product costs a new kernel.

State = list[tuple[Tensor, Tensor] | None]


class Memory(NamedTuple):
    """What the encoder made of some rows."""

    values: Tensor  # (rows, steps, channels)
    keys: Tensor
    is_step: Tensor  # (rows, 1, steps): false for padding.


class Decoder(Costed):
    """One LSTM reads the words so far and asks of the memory; a second reads that and the reply.

    No reply feeds back into the first, so each LSTM runs over a whole sentence in one fused call.
    With `aligns`, the encoder's steps also name words themselves (Graves and others, 2006).
    """

    def __init__(
        self, cells: list[nn.LSTM], channels: int, words: int, dropout: float, aligns: bool
    ) -> None:
        super().__init__()
        size = cells[0].hidden_size
        self.cells, self.dropout = nn.ModuleList(cells), Dropout(dropout)
        self.vectors = nn.Parameter(torch.randn(words + 2, size) / size**0.5)
        self.bias = nn.Parameter(torch.zeros(words + 2))
        self.keys = nn.Linear(channels, size)
        self.joint, self.norm = nn.Linear(2 * size + channels, size), nn.LayerNorm(size)
        self.aligner = nn.Linear(channels, words + 2) if aligns else None
        self.multiplications = sum(weight.numel() for weight in self.parameters())  # For a word.

    def remember(self, encoded: Tensor) -> Memory:
        values = filled(encoded, padding(encoded)).mT
        return Memory(values, self.keys(values), ~encoded[:, :1].isnan())

    def forward(self, memory: Memory, words: Tensor, state: State) -> tuple[Tensor, State]:
        """Features for the word after each of `words`, which is `(steps, answers)`.

        A row of the memory may have several adjacent answers, if they are one step long.
        """
        vectors = functional.embedding(words, self.vectors) * self.vectors.shape[1] ** 0.5 / 2
        asked, first = self.cells[0](self.dropout(vectors), state[0])
        questions = asked.transpose(0, 1).reshape(len(memory.keys), -1, asked.shape[2])
        matches = (questions @ memory.keys.mT).masked_fill(~memory.is_step, -torch.inf)
        replies = (matches.softmax(2) @ memory.values).flatten(0, 1)
        replies = replies.unflatten(0, (words.shape[1], -1)).transpose(0, 1)
        both = torch.cat([self.dropout(asked), replies], dim=2)
        told, second = self.cells[1](both.float(), state[1])
        features = self.joint(torch.cat([self.dropout(told), both], dim=2))
        return self.dropout(self.norm(features.float())), [first, second]

    def logits(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.vectors, self.bias)

    def alignment(self, memory: Memory) -> Tensor | None:
        """Log probabilities `(rows, steps, words)`. Padding is surely blank."""
        if self.aligner is None:
            return None
        logs = self.aligner(memory.values).float().log_softmax(2)
        blank = torch.full_like(logs[0, 0], -1e4).index_fill_(0, logs.new_zeros(1).long(), 0)
        return torch.where(memory.is_step.mT, logs, blank)


class NextWord(Objective):
    """The cross-entropy of each word of an answer, given the true words before it."""

    def __init__(
        self,
        encoder: nn.Module,
        decoder: Decoder,
        spec: Spec,
        answers: Source,
        changes: Collection[str],
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder
        self.spec, self.answers, self.changes = spec, answers, changes
        assert answers.lengths is not None
        words = 1 + int(answers.lengths.float().mean())
        self.work = multiplications(encoder, spec) + words * decoder.multiplications

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        values, answers = _trimmed(batch.values), _trimmed(self.answers.take(rows).values)
        memory = self.decoder.remember(self.encoder(augment(values, self.changes, self.spec)))
        lengths, words = lengths_of(answers), answers[:, 0].nan_to_num(STOP).long()
        before, after = (functional.pad(words, sides).T for sides in ((1, 0), (0, 1)))
        features = self.decoder(memory, before, [None, None])[0].flatten(0, 1)
        counts = (torch.arange(len(after), device=words.device)[:, None] <= lengths).flatten()
        chosen = counts.nonzero()[:, 0]
        chosen = torch.cat([chosen, chosen[: -len(chosen) % _ROW_BLOCK]])
        loss = _SmoothedLoss.apply(self.decoder.logits(features[chosen]), after.flatten()[chosen])
        if (logs := self.decoder.alignment(memory)) is None:
            return loss
        steps = memory.is_step.sum((1, 2))
        aligned = functional.ctc_loss(
            logs.transpose(0, 1), words, steps, lengths, STOP, "mean", True
        )
        return loss.lerp(aligned, ALIGNMENT_SHARE)


class _SmoothedLoss(torch.autograd.Function):
    """Cross-entropy with label smoothing, in a third of the passes that torch's own takes."""

    @staticmethod
    def forward(
        context: torch.autograd.function.FunctionCtx, logits: Tensor, words: Tensor
    ) -> Tensor:
        with torch.autocast(logits.device.type, enabled=False):
            gradient, words = logits.softmax(1), words[:, None]
            right = gradient.gather(1, words)
            gradient.scatter_(1, words, right - (1 - _SMOOTHING)).sub_(_SMOOTHING / logits.shape[1])
            context.save_for_backward(gradient)
            return -right.float().clamp(min=1e-30).log().mean()  # It reports the plain one.

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, None]:
        gradient = context.saved_tensors[0]
        return gradient.mul_(slopes[0] / len(gradient)), None


def _trimmed(values: Tensor) -> Tensor:
    return values[:, :, : int(lengths_of(values).max())]
