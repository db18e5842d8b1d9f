"""The rows of a fit, and all that is computed from them without a label."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn

from layerwise.data.ragged import RaggedSource
from layerwise.data.source import Source, TensorSource
from layerwise.data.spec import Spec
from layerwise.features.cache import DiskCache
from layerwise.features.graph import NEIGHBOURS, Graph
from layerwise.features.projection import features_of, with_shifted_copies
from layerwise.layers.base import Layer, build
from layerwise.layers.part import Part
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.ops.cost import multiplications
from layerwise.stacking.network import pretrain
from layerwise.training.budget import sample_share
from layerwise.training.inference import apply, chunk_rows
from layerwise.training.neighbours import nearest
from layerwise.training.randomness import PrivateRandomness
from layerwise.training.run import Run

View = tuple[Layer, ...]  # Layers that need no labels. With none, the encoded rows themselves.

_SAMPLE_ROWS, _SAMPLE_IMAGES, _SAMPLE_STEPS = 20_000, 40_000, 1_000_000
_HELD_VALUES = 2**26  # Of one view.


class Dataset:
    """It holds no labels, so it outlives a fit. Each view is computed when it is first needed."""

    def __init__(self, source: Source, spec: Spec, cache: DiskCache | None = None) -> None:
        self.source, self.spec, self.cache = source, spec, cache
        self.seconds = 0.0  # That its layers have taken to learn.
        self._modules: dict[str, nn.Sequential] = {_key(()): nn.Sequential()}
        self._features: dict[str, tuple[Tensor, Tensor]] = {}  # Each row's place, and the values.
        self._shapes: dict[str, tuple[int, int]] = {}
        self._results: dict[str, Any] = {}
        self._parts: dict[str, Dataset] = {}

    def module(self, view: View, run: Run, share: float = 0.4) -> nn.Sequential:
        """The view's layers, learned in this share of the time. Views share a common start."""
        if _key(view) in self._modules:
            return self._modules[_key(view)]
        source = self.source
        if isinstance(view[-1], PrincipalComponents):
            self.module(view[:-1], run, share)
            source = with_shifted_copies(source, self.spec)
        known = max(n for n in range(len(view)) if _key(view[:n]) in self._modules)
        with run.substream(f"weights of {_key(view)}"):
            fresh, specs = build(view, self.spec)
        module = nn.Sequential(*self._modules[_key(view[:known])], *list(fresh)[known:]).to(
            run.device
        )

        def learn() -> dict[str, Tensor]:
            start = run.now()
            pretrain(view, module, specs, source, run, share, known)
            self.seconds += run.now() - start
            return dict(module[known:].state_dict())

        below = module[:known].state_dict().values()
        module[known:].load_state_dict(
            self._cached(f"{_key(view)} from {known}", learn, run, below)
        )
        for end in range(known + 1, len(view) + 1):
            self._modules[_key(view[:end])] = nn.Sequential(*list(module)[:end]).eval()
        return self._modules[_key(view)]

    def adopt(self, view: View, module: nn.Sequential) -> None:
        """Take these layers as learned elsewhere."""
        self._modules.setdefault(_key(view), module.eval())
        self.cache = None  # Its keys know nothing of their weights.

    def features(self, view: View, rows: Tensor, run: Run) -> Tensor:
        """Shaped `(rows, features)`. As far as memory allows, no row is computed twice."""
        if not view:
            return self.source.take(rows).values
        places, values = self._features.get(_key(view), (None, None))
        if places is None or values is None:
            places = rows.new_full((len(self.source),), -1)
            values = torch.empty(0, self.width(view), device=rows.device)
        if len(new := rows[places[rows] < 0].unique()):
            if (len(values) + len(new)) * values.shape[1] > _HELD_VALUES:
                return self._compute(view, rows, run)
            numbers = torch.arange(len(values), len(values) + len(new), device=rows.device)
            values = torch.cat([values, self._compute(view, new, run)])
            self._features[_key(view)] = (places := places.index_copy(0, new, numbers)), values
        return values[places[rows]]

    def sample(self, run: Run) -> Tensor:
        """The rows, labelled or not, that graphs are made of and that self-training draws on."""
        if "sample" not in self._results:
            most = _SAMPLE_IMAGES if self.spec.space else _SAMPLE_ROWS
            if self.spec.is_sequence:
                most = min(most, _SAMPLE_STEPS // self.spec.shape[1])
            size = max(300, int(most * sample_share(run)))
            self._cached("sample", lambda: run.rows(len(self.source), size).sort().values, run)
        return self._results["sample"].to(run.device)

    @property
    def sample_size(self) -> int:
        """0 until it has been drawn."""
        return len(self._results.get("sample", ()))

    def graph(self, view: View, rows: Tensor, run: Run) -> tuple[Graph, Tensor, Tensor]:
        """The graph of the sample and these rows; its nodes as rows, and as points."""
        sample = self.sample(run)
        given = sample, *self.module(view, run).state_dict().values()

        def search() -> tuple[Tensor, ...]:
            points = self._compute(view, sample, run)
            return points, *nearest(points, NEIGHBOURS)

        name = f"graph of {_key(view)}"
        points, distances, neighbours = (
            t.to(run.device) for t in self._cached(name, search, run, given)
        )
        if _key(view) not in self._features:
            places = rows.new_full((len(self.source),), -1)
            self._features[_key(view)] = places.index_copy(0, sample, run.rows(len(sample))), points
        if len(others := rows[~torch.isin(rows, sample)]):
            added = self.features(view, others, run)
            further, nearby = nearest(added, neighbours.shape[1], among=points)
            distances, neighbours = torch.cat([distances, further]), torch.cat([neighbours, nearby])
            points = torch.cat([points, added])
        return Graph(distances, neighbours), torch.cat([sample, others]), points

    def has_features(self, view: View) -> bool:
        return _key(view) in self._features

    def width(self, view: View) -> int:
        return self._shape(view)[0]

    def work(self, view: View) -> int:
        """The multiplications that a row's features take."""
        return self._shape(view)[1]

    def part(self, name: str) -> "Dataset":
        """The "columns" or the "words" of rows that have both."""
        if name not in self._parts:
            whole, (module, spec) = cast(RaggedSource, self.source), Part(name).build(self.spec)
            if name == "columns":
                rows = torch.arange(len(whole), device=whole.steps.device)
                source: Source = TensorSource(apply(module, whole, rows, self.spec))
            else:
                skipped = self.spec.size - spec.size
                starts, lengths = whole.starts + skipped, whole.lengths - skipped
                source = RaggedSource(whole.steps, starts, lengths, None)
            self._parts[name] = Dataset(source, spec, self.cache)
        return self._parts[name]

    def _shape(self, view: View) -> tuple[int, int]:
        if _key(view) not in self._shapes:
            with PrivateRandomness(torch.device("cpu")):  # So that asking changes no later draw.
                module, specs = build(view, self.spec)
            self._shapes[_key(view)] = specs[-1].width, multiplications(module, self.spec)
        return self._shapes[_key(view)]

    def _compute(self, view: View, rows: Tensor, run: Run) -> Tensor:
        function = features_of(self.module(view, run), self.spec, self.work(view))
        return apply(function, self.source, rows, self.spec)

    def _cached(
        self, name: str, compute: Callable[[], Any], run: Run, given: Iterable[Tensor] = ()
    ) -> Any:
        """`given` is what it is computed from, beside the rows. Runs with no seed share entries."""
        if name not in self._results:
            cache, settings = self.cache, (run.is_seeded and run.first_seed, run.time_limit)
            key = repr((self._rows_digest, _digest(given), name, settings)) if cache else ""
            # As a reading, a hit or a miss is the same on every rank and in a resumed fit.
            found = run.reading(lambda: cache.get(key)) if cache else None
            if found is None:
                with run.substream(name):
                    found = compute()
                if cache and not run.ranks.rank:
                    cache.put(key, found)
            self._results[name] = found
        return self._results[name]

    @cached_property
    def _rows_digest(self) -> str:
        chunks = self.source.chunks(torch.arange(len(self.source)), chunk_rows(self.spec))
        return _digest(chunks, repr((self.spec, self.spec.words)))


def _digest(tensors: Iterable[Tensor], start: str = "") -> str:
    digest = hashlib.sha256(start.encode())
    for tensor in tensors:
        digest.update(tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


def _key(view: View) -> str:
    return repr([(type(layer).__name__, vars(layer)) for layer in view])
