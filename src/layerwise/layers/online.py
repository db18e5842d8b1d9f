"""Layers that learn through the one loop, and so can also learn from a stream."""

import copy
import dataclasses
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

from torch import Tensor

from layerwise.data.source import Source, joined
from layerwise.data.spec import Spec
from layerwise.encoders.kinds import for_kind
from layerwise.errors import listing, warn
from layerwise.hardware import device_of
from layerwise.layers.base import UnsupervisedLayer
from layerwise.layers.reconstructing import Reconstructing
from layerwise.training.loop import train
from layerwise.training.objective import Objective
from layerwise.training.optimizer import Schedule
from layerwise.training.run import Run, Stage

_SETTLED_ROWS = 200  # Fewer rows than this say too little about the columns' types and scales.
_STREAM_RATE = 0.25  # Of the one-cycle peak: a stream has no end to anneal towards.


@dataclass
class _Stream:
    """What `partial_fit` carries from call to call."""

    early: list[Any] | None  # The chunks so far, until the encoder is settled.
    waiting: list[Source] = field(default_factory=list)  # Rows that do not yet fill a batch.
    objective: Objective | None = None


class OnlineLayer(UnsupervisedLayer):
    batch_size: int

    @abstractmethod
    def objective(self, module: Any, source: Source, run: Run) -> Objective: ...

    @abstractmethod
    def schedule(self, rows: int, module: Any) -> Schedule: ...

    def settle(self, module: Any) -> None:
        """Bring up to date whatever follows from the weights that were just learned."""

    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        objective = self.objective(module, source, stage.run)
        schedule = self.schedule(len(source), module)
        train(objective, source, stage.run.rows(len(source)), schedule, stage)
        self.settle(module)

    def fit(self, X: Any, y: Any = None) -> Self:
        super().fit(X)
        self.__dict__.pop("_stream", None)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """One pass over a chunk of any size, at a constant rate. `y` is ignored.

        The first 200 rows settle how columns are read. Later rows wait until they fill a batch.
        """
        is_fitted = self.__sklearn_is_fitted__()
        stream = vars(self).get("_stream") or _Stream(None if is_fitted else [])
        chunk = self._encode(X)[0] if is_fitted else None
        if (
            is_fitted
            and stream.early is None
            and (new := self.encoder_.novelties(for_kind(X, self.encoder_.kind)))
        ):
            warn(
                f"Column {listing(new)} has values that the first rows lacked, which cannot be "
                "learned. Shuffle the stream, or begin with a chunk that has them all."
            )
        device = device_of(self.network_) if is_fitted else self.device
        with Run(self.random_state, device, verbose=False) as run:
            if stream.early is not None:
                early = [*stream.early, copy.deepcopy(X)]
                encoder, chunk, network = self._start(early, run)
                self._set_fitted(run, encoder, network)
                stream = _Stream(early if len(chunk) < _SETTLED_ROWS else None)
            assert chunk is not None
            stream.waiting.append(chunk)
            self._learn_from(stream, run)
        self._stream = stream
        return self

    def _learn_from(self, stream: _Stream, run: Run) -> None:
        rows = sum(map(len, stream.waiting))
        if stream.objective is not None and rows < self.batch_size:
            return
        source = joined(stream.waiting).to(run.device)
        run.seed = run.derived_seed("chunk", len(self.history_))
        run.reseed("start")
        stream.objective = stream.objective or self.objective(self.network_[0], source, run)
        schedule = self.schedule(rows, self.network_[0])
        rate = schedule.learning_rate * (1 if schedule.optimizer == "sgd" else _STREAM_RATE)
        schedule = dataclasses.replace(schedule, epochs=1, learning_rate=rate, open_ended=True)
        with run.stage("pre-train", self.title) as stage:
            train(stream.objective, source, run.rows(rows), schedule, stage)
        self.settle(self.network_[0])
        stream.waiting = []
        self.history_.loc[len(self.history_)] = run.records[-1] | {"epoch": len(self.history_) + 1}


class RebuildingLayer(OnlineLayer, Reconstructing):
    """Its module can `decode` its features."""

    def decode(self, module: Any, features: Tensor) -> Tensor:
        return module.decode(features)

    def _downwards(self, features: Tensor) -> Tensor:
        return self.decode(self.network_[0], features)
