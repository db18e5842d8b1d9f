"""A network as a graph of operations, traced by watching it run."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from layerwise.ops.cost import Atomic
from layerwise.ops.whitening import Whitening

# Operations that apply weights, if a weight is among their inputs.
_PRODUCTS = {
    "linear": "dense", "addmm": "dense", "baddbmm": "dense", "matmul": "dense",
    "conv1d": "convolution", "conv2d": "convolution", "conv3d": "convolution",
    "lstm": "LSTM", "gru": "GRU", "rnn_tanh": "RNN", "embedding": "look-up", "getitem": "look-up",
}  # fmt: skip
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "gelu", "silu", "cos")
_SHOWN = ("pool", "norm", "softmax", *_ACTIVATIONS)
_VANISHED = 1e-3  # Of the gradient at the output.
_MANY_DEAD = 0.2


@dataclass
class Node:
    operation: str
    layer: int | None  # Its position in the network.
    inputs: tuple[int, ...]
    shape: tuple[int, ...]  # Of one row.
    depth: int
    parameters: int = 0
    value: float = math.nan  # Root mean square.
    gradient: float = math.nan  # The mean length of a row's.
    dead: float = math.nan  # The share of an activation's units that never change.


@dataclass(frozen=True)
class FlowGraph:
    """The first of its nodes is the input, and the last the output. `str` gives it as text."""

    nodes: list[Node]

    @property
    def depth(self) -> int:
        """The most layers with weights on any path from the input to the output."""
        return self.nodes[-1].depth

    @property
    def parameters(self) -> int:
        return sum(node.parameters for node in self.nodes)

    def flag(self, node: Node) -> str:
        if node.dead > _MANY_DEAD:
            return f"{node.dead:.0%} of the units are dead"
        vanished = node.parameters and node.gradient < _VANISHED * self.nodes[-1].gradient
        return "vanishing gradient" if vanished else ""

    def to_frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(map(vars, self.nodes)).astype({"layer": "Int64"})
        return frame.assign(flag=list(map(self.flag, self.nodes)))

    def __str__(self) -> str:
        frame = self.to_frame().drop(columns=["depth", "dead"])
        frame = frame.drop(columns=[n for n in ("value", "gradient") if frame[n].isna().all()])
        frame["inputs"] = [",".join(map(str, inputs)) for inputs in frame.inputs]
        frame["shape"] = ["x".join(map(str, shape)) for shape in frame["shape"]]
        frame["parameters"] = [f"{count:,}" if count else "" for count in frame.parameters]
        frame["layer"] = frame.layer.astype(object).fillna("")
        frame = frame if frame.flag.any() else frame.drop(columns="flag")
        table = frame.to_string(na_rep="", float_format="{:.3g}".format)
        return f"{table}\nDepth {self.depth}; {self.parameters:,} parameters"


def trace(
    network: nn.Sequential,
    values: Tensor,
    loss: Callable[[Tensor], Tensor] | None = None,
    run: Callable[[Tensor], Tensor] | None = None,
) -> FlowGraph:
    """Nodes are measured if there is a `loss`, summed over the rows. `run` calls the network."""
    tracer = _Tracer(network.eval(), values, measures=loss is not None)
    hooks = [
        module.register_forward_pre_hook(tracer.entering(position))
        for position, layer in enumerate(network)
        for module in layer.modules()
    ]
    hooks += [
        module.register_forward_hook(tracer.leaving)
        for module in network.modules()
        if isinstance(module, Whitening)
    ]
    for module in network.modules():
        if isinstance(module, Atomic):
            hooks.append(module.register_forward_pre_hook(tracer.looking_away))
            hooks.append(module.register_forward_hook(tracer.looking_back))
    try:
        # cuDNN's recurrences have no gradient outside training.
        with torch.set_grad_enabled(loss is not None), torch.backends.cudnn.flags(enabled=False):
            with tracer:
                outputs = (run or network)(values)
            tracer.add("output", tracer.sources(outputs), outputs)
            if loss and outputs.requires_grad:
                weights = [weight for weight in network.parameters() if weight.requires_grad]
                torch.autograd.grad(loss(outputs), weights, allow_unused=True)
    finally:
        for hook in hooks:
            hook.remove()
    return FlowGraph(tracer.nodes)


@dataclass
class _Origin:
    """What a tensor was computed from: nodes of the graph, and the network's own tensors."""

    tensor: Tensor  # Held, so that no other takes its identity.
    nodes: frozenset[int] = frozenset()
    weights: dict[int, Tensor] = field(default_factory=dict)


class _Tracer(TorchFunctionMode):
    def __init__(self, network: nn.Module, values: Tensor, measures: bool) -> None:
        super().__init__()
        self.measures, self.rows = measures, len(values)
        self.layer: int | None = None
        self.module, self.is_watching = network, True
        self.nodes: list[Node] = []
        self.seen: dict[Any, int] = {}
        self.counted: set[int] = set()
        own = network.state_dict(keep_vars=True).values()
        self.origins = {id(t): _Origin(t, weights={id(t): t}) for t in own if t.is_floating_point()}
        self.origins[id(values)] = _Origin(
            values, frozenset([self.add("input", frozenset(), values)])
        )

    def entering(self, position: int) -> Callable[..., None]:
        def note(module: nn.Module, _: Any) -> None:
            self.layer, self.module = position, module

        return note

    def leaving(self, *_: Any) -> None:
        self.module = nn.Identity()

    def looking_away(self, *_: Any) -> None:
        self.is_watching = False
        torch.set_grad_enabled(False)

    def looking_back(self, module: Any, inputs: Any, output: Tensor) -> None:
        node = self.add(module.operation, self.sources(inputs), output, has_weights=True)
        self.origins[id(output)] = _Origin(output, frozenset([node]))
        self.is_watching = True
        torch.set_grad_enabled(self.measures)

    def sources(self, *arguments: Any) -> frozenset[int]:
        """The latest nodes behind these: one that merely masks or reshapes is no second path."""
        nodes = frozenset().union(*(origin.nodes for origin in self._origins(arguments)))
        return nodes - {earlier for node in nodes for earlier in self._behind(node)}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        output = next(_tensors(result), None)
        if output is None or not self.is_watching:
            return result
        name, given = function.__name__.strip("_"), (args, list((kwargs or {}).values()))
        nodes = self.sources(given)
        weights = {k: w for origin in self._origins(given) for k, w in origin.weights.items()}
        if nodes:
            if name == "cat" and len(joined := frozenset().union(*map(self.sources, args[0]))) > 1:
                nodes = frozenset([self.add("join", joined, output)])
            elif operation := self._operation(name, weights):
                has_weights = bool(weights) and (name in _PRODUCTS or operation == "gain")
                nodes = frozenset([self.add(operation, nodes, output, has_weights)])
            if fresh := [
                w for k, w in weights.items() if k not in self.counted and w.requires_grad
            ]:
                self.counted.update(map(id, fresh))
                self.nodes[max(nodes)].parameters += sum(weight.numel() for weight in fresh)
            weights = {}
        for tensor in _tensors(result):
            self.origins[id(tensor)] = _Origin(tensor, nodes, weights)
        return result

    def _operation(self, name: str, weights: dict[int, Tensor]) -> str | None:
        if isinstance(self.module, Whitening):
            return None
        if name in _PRODUCTS:
            return _PRODUCTS[name] if any(w.ndim > 1 for w in weights.values()) else None
        if any(word in name for word in _SHOWN):
            return re.sub(r"[123]d$", "", name).replace("_", " ").replace("avg", "average")
        if name == "mul" and any(weight.requires_grad for weight in weights.values()):
            is_own_layer = all(weight.ndim == 1 for weight in self.module.parameters())
            return "gain" if is_own_layer else "scale"
        return None

    def add(
        self, operation: str, inputs: frozenset[int], output: Tensor, has_weights: bool = False
    ) -> int:
        """A loop's like operations, side by side, are one node."""
        key = operation, id(self.module), inputs
        if key in self.seen:
            return self.seen[key]
        depth = max((self.nodes[i].depth for i in inputs), default=0) + has_weights
        axis = _row_axis(output, self.rows, self.module)
        rows = output.detach().movedim(axis, 0)
        layer = None if operation == "output" else self.layer
        node = Node(operation, layer, tuple(sorted(inputs)), tuple(rows.shape[1:]), depth)
        if self.measures:
            rows = rows.float()
            node.value = float(rows.square().nanmean().sqrt())
            if operation in _ACTIVATIONS and self.rows > 1:
                node.dead = _dead_share(rows.flatten(1) if axis else rows)
            if output.requires_grad:
                output.register_hook(lambda slope: _note_gradient(node, slope, self.rows))
        self.nodes.append(node)
        self.seen[key] = len(self.nodes) - 1
        return self.seen[key]

    def _origins(self, arguments: Any) -> Iterator[_Origin]:
        return (self.origins[id(t)] for t in _tensors(arguments) if id(t) in self.origins)

    def _behind(self, node: int) -> set[int]:
        found, waiting = set(), list(self.nodes[node].inputs)
        while waiting:
            if (earlier := waiting.pop()) not in found:
                found.add(earlier)
                waiting += self.nodes[earlier].inputs
        return found


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _row_axis(output: Tensor, rows: int, module: nn.Module) -> int:
    """Recurrences put steps first, and ensembles their members."""
    is_second = output.ndim == 3 and output.shape[1] == rows
    return int(is_second and (len(output) != rows or isinstance(module, nn.RNNBase)))


def _note_gradient(node: Node, slope: Tensor, rows: int) -> None:
    node.gradient = float((slope.float().square().nansum() / rows).sqrt())


def _dead_share(rows: Tensor) -> float:
    units = rows.transpose(0, 1).flatten(1)
    spans = units.nan_to_num(-torch.inf).amax(1) - units.nan_to_num(torch.inf).amin(1)
    return float((spans < 1e-6).float().mean())
