"""`RNN`, `LSTM` and `GRU`, on PyTorch's own kernels."""

import math
from typing import Any, ClassVar, Self, final

import torch
from torch import Tensor, nn

from layerwise.data.ragged import ended, filled, lengths_of, padding
from layerwise.data.source import Batch, Source
from layerwise.data.spec import Spec
from layerwise.errors import InputError, check_choice, check_count, check_fraction
from layerwise.layers.base import Layer
from layerwise.layers.online import OnlineLayer
from layerwise.ops.cost import Costed
from layerwise.ops.noise import Dropout
from layerwise.records import saved
from layerwise.training.budget import affordable_epochs
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule, check_schedule
from layerwise.training.run import RandomState, Run

_STEP_COST = 100_000  # A step's fixed cost for a row, in the multiplications that take as long.
_BFLOAT16_UNITS = 128


class Recurrent(OnlineLayer):
    """A recurrent layer, trained by backpropagation through time with clipped gradients.

    Stack several by listing them. Without labels it learns to predict its input's next step.

    Parameters
    ----------
    n_components : int
        Number of units in each direction.
    bidirectional : bool
        Whether as many more units read each sequence from its end.
    sequences : "auto" or bool
        Whether to give the state at every step, or only the last. "auto" gives them all if the
        next layer reads sequences.
    dropout : float
        Share of the outputs that are dropped while fine-tuning.
    epochs, batch_size, learning_rate : number or None
        Of learning without labels.
    """

    lengths = "any"
    pretrains_beside_labels = False
    _cell: ClassVar[type[nn.RNNBase]]

    def __init__(
        self,
        n_components: int = 128,
        *,
        bidirectional: bool = False,
        sequences: bool | str = "auto",
        dropout: float = 0.0,
        epochs: int | None = None,
        batch_size: int = 64,
        learning_rate: float | None = None,
        device: str = "auto",
        random_state: RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_components = n_components
        self.bidirectional = bidirectional
        self.sequences = sequences
        self.dropout = dropout
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def in_list(self, above: Layer | None) -> Self:
        layer = super().in_list(above)
        if self.sequences == "auto":
            layer.sequences = above is not None and above.lengths != "one"
        return layer

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        check_count("n_components", self.n_components)
        check_choice("bidirectional", self.bidirectional, (True, False))
        check_choice("sequences", self.sequences, ("auto", True, False))
        check_fraction("dropout", self.dropout)
        check_schedule(self.epochs, self.batch_size, self.learning_rate)
        if not spec.is_sequence:
            raise InputError(
                f"{self.title} reads sequences, but gets rows shaped {spec.shape}. "
                "If they are (steps, channels), or a table's columns are steps, use kind='series'."
            )
        channels, steps = spec.shape
        cell: Any = self._cell
        cells = [cell(channels, self.n_components) for _ in range(1 + self.bidirectional)]
        for one in cells:
            _initialise(one, steps)
        module = Recurrence(cells, steps, self.sequences is True, self.dropout)
        width = len(cells) * self.n_components
        every_step = Spec.of(width, steps, ragged=spec.ragged)
        return module, every_step if module.sequences else Spec.of(width)

    def objective(self, module: "Recurrence", source: Source, run: Run) -> "NextStep":
        return NextStep(module).to(run.device)

    def schedule(self, rows: int, module: "Recurrence") -> Schedule:
        epochs = self.epochs or affordable_epochs(
            rows, self.batch_size, 3 * module.multiplications, most_steps=600, share=0.25
        )
        return Schedule(epochs, self.batch_size, self.learning_rate or 0.005)


@saved
@final
class RNN(Recurrent):
    __doc__ = f"`h = tanh(W h + U x + b)`. {Recurrent.__doc__}"
    _cell = nn.RNN


@saved
@final
class LSTM(Recurrent):
    __doc__ = f"Long short-term memory. {Recurrent.__doc__}"
    _cell = nn.LSTM


@saved
@final
class GRU(Recurrent):
    __doc__ = f"Gated recurrent units. {Recurrent.__doc__}"
    _cell = nn.GRU


class Recurrence(Costed):
    """The second cell, if there is one, reads each row backwards from its own end."""

    def __init__(self, cells: list[Any], steps: int, sequences: bool, dropout: float) -> None:
        super().__init__()
        self.cells, self.sequences, self.dropout = nn.ModuleList(cells), sequences, Dropout(dropout)
        self.channels, self.units = cells[0].input_size, cells[0].hidden_size
        weights = sum(weight.numel() for weight in self.cells.parameters())
        self.multiplications = steps * (weights + len(cells) * _STEP_COST)
        self.gains_from_bfloat16 = isinstance(cells[0], nn.LSTM) and self.units >= _BFLOAT16_UNITS

    def forward(self, values: Tensor) -> Tensor:
        lengths = lengths_of(values)
        states = [self.run(i, inputs) for i, inputs in enumerate(self.inputs(values))]
        if not self.sequences:
            rows = torch.arange(values.shape[0], device=values.device)
            return self.dropout(torch.cat([part[lengths - 1, rows] for part in states], dim=1))
        states[1:] = [_reversed(part, lengths) for part in states[1:]]
        outputs = self.dropout(torch.cat(states, dim=2)).permute(1, 2, 0)
        return outputs if padding(values) is None else ended(outputs, lengths)

    def inputs(self, values: Tensor) -> list[Tensor]:
        """What each cell reads, shaped `(steps, rows, channels)`, with any padding last."""
        steps = filled(values, padding(values)).permute(2, 0, 1).float()
        return [steps, *([_reversed(steps, lengths_of(values))] if len(self.cells) > 1 else [])]

    def run(self, direction: int, inputs: Tensor) -> Tensor:
        if self.gains_from_bfloat16:
            return self.cells[direction](inputs)[0]
        with torch.autocast(inputs.device.type, enabled=False):
            return self.cells[direction](inputs)[0]


class NextStep(Objective):
    """The mean squared error of a linear guess, from each state, at the step that follows it."""

    def __init__(self, module: Recurrence) -> None:
        super().__init__()
        self.module, self.work = module, module.multiplications
        self.guesses = nn.ModuleList(nn.Linear(module.units, module.channels) for _ in module.cells)

    def forward(self, batch: Batch, rows: Tensor) -> Tensor:
        lengths = lengths_of(batch.values)
        counts = torch.arange(1, batch.values.shape[2], device=lengths.device)[:, None] < lengths
        errors = []
        for direction, inputs in enumerate(self.module.inputs(batch.values)):
            guess = self.guesses[direction](self.module.run(direction, inputs)[:-1])
            errors.append(((guess - inputs[1:]).square().mean(2) * counts).sum())
        return torch.stack(errors).mean() / counts.sum().clamp(min=1)


def _reversed(steps: Tensor, lengths: Tensor) -> Tensor:
    """Of `(steps, rows, channels)`: each row back to front, with its padding still behind it."""
    places = (
        lengths - 1 - torch.arange(steps.shape[0], device=steps.device)[:, None]
    ) % steps.shape[0]
    return steps.gather(0, places[..., None].expand_as(steps))


@torch.no_grad()
def _initialise(cell: Any, steps: int) -> None:
    """Orthogonal recurrence, and gates whose memories last from one step to the whole sequence.

    That is the chrono initialisation (Tallec and Ollivier, 2018), on a logarithmic scale.
    """
    units = cell.hidden_size
    for block in cell.weight_hh_l0.split(units):
        nn.init.orthogonal_(block)
    nn.init.normal_(cell.weight_ih_l0, std=1 / math.sqrt(cell.input_size))
    cell.bias_hh_l0.zero_()
    gates = cell.bias_ih_l0.zero_().view(-1, units)
    if len(gates) > 1:  # Second comes the gate that keeps the state; first, the LSTM's input gate.
        gates[1] = torch.linspace(0, math.log(max(steps, 2)), units)
        gates[0] = -gates[1] if isinstance(cell, nn.LSTM) else 0
