"""Beam search over a batch of rows, in which no row's answer depends on the others."""

import torch
from torch import Tensor
from torch.nn import functional

from layerwise.language.decoder import ALIGNMENT_SHARE, STOP, Decoder, Memory, State

_NEVER = -1e9


def beam_search(decoder: Decoder, memory: Memory, width: int, limits: Tensor) -> list[list[int]]:
    """For each row, the answer of the best mean log probability, within its limit of words."""
    count, device = len(limits), limits.device
    logs = decoder.alignment(memory)
    prefixes = None if logs is None else Prefixes(logs, width)
    totals = functional.pad(torch.zeros(count, 1, device=device), (0, width - 1), value=_NEVER)
    words = torch.full((1, count * width), STOP, device=device)
    best, best_words = torch.full((count,), -torch.inf, device=device), words[:, :count]
    state: State = [None, None]
    firsts, limits = width * torch.arange(count, device=device), limits[:, None]
    for length in range(1, int(limits.max()) + 2):
        features, state = decoder(memory, words[-1:], state)
        gains = decoder.logits(features[0]).log_softmax(1)
        if prefixes:
            gains = gains.lerp(prefixes.gains(words[-1]), ALIGNMENT_SHARE)
        gains = gains.view(count, width, -1)[..., :-1]  # The last is the unknown word.
        gains[..., 1:].masked_fill_((length > limits)[..., None], _NEVER)
        totals, picks = (totals[..., None] + gains).flatten(1).topk(width)
        parents = (firsts[:, None] + picks // gains.shape[2]).flatten()
        chosen = (picks % gains.shape[2]).flatten()
        if prefixes:
            prefixes.extend(parents, words[-1, parents], chosen)
        words = torch.cat([words[:, parents], chosen[None]])
        state = [pair and (pair[0][:, parents], pair[1][:, parents]) for pair in state]

        stops = chosen.view(count, width) == STOP
        score, place = (totals / length).masked_fill(~stops, -torch.inf).max(1)
        best_words = functional.pad(best_words, (0, 0, 0, 1), value=STOP)
        best_words = torch.where(score > best, words[:, firsts + place], best_words)
        best = best.maximum(score)
        # A row is done once the best of its beam has stopped.
        totals = totals.masked_fill(stops | stops[:, :1], _NEVER)
        if not (totals > _NEVER / 2).any():
            break
    return [[word for word in row if word != STOP] for row in best_words.T.tolist()]


class Prefixes:
    """How likely the encoder's own alignment makes each beginning of an answer (Graves, 2008).

    Attention alone skips and repeats words, which an alignment cannot. For each answer so far, this
    keeps the log probability of having said just that by each step: ending in a word, or a blank.
    """

    def __init__(self, logs: Tensor, width: int) -> None:
        self.logs, self.width = logs.double(), width
        self.in_blank = self._sums(logs.new_zeros(len(logs) * width).long())
        self.in_word = torch.full_like(self.in_blank, _NEVER)
        self.begun = torch.zeros_like(self.in_blank[:, 0])

    def gains(self, last: Tensor) -> Tensor:
        """What each next word, or stopping, adds to an answer's log probability."""
        said = self.in_word.logaddexp(self.in_blank)
        top = said.amax(1, keepdim=True)
        before = (said - top)[:, :-1].exp().unflatten(0, (-1, self.width))
        longer = (before @ self.logs.exp()).flatten(0, 1).clamp(min=1e-300).log() + top
        again = (self.in_blank[:, :-1] + self._sums(last).diff()).logsumexp(1, keepdim=True)
        self.longer = longer.scatter_(1, last[:, None], again)
        self.longer[:, STOP] = said[:, -1]
        return (self.longer - self.begun[:, None]).clamp(-1e4, 0).float()

    def extend(self, parents: Tensor, last: Tensor, chosen: Tensor) -> None:
        in_word, in_blank = self.in_word[parents], self.in_blank[parents]
        ready = torch.where((last == chosen)[:, None], in_blank, in_word.logaddexp(in_blank))
        self.in_word = _staying(ready, self._sums(chosen))
        self.in_blank = _staying(self.in_word, self._sums(torch.zeros_like(chosen)))
        self.begun = self.longer[parents, chosen]

    def _sums(self, words: Tensor) -> Tensor:
        """For each answer, the log probability of this word at all of the first 0, 1, ... steps."""
        rows = torch.arange(len(words), device=words.device) // self.width
        return functional.pad(self.logs[rows, :, words].cumsum(1), (1, 0))


def _staying(entries: Tensor, sums: Tensor) -> Tensor:
    """Of entering a state after some earlier step, and staying in it until each step."""
    return functional.pad((entries - sums)[:, :-1].logcumsumexp(1), (1, 0), value=_NEVER) + sums
