"""A module's features as points, in which near means alike."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from layerwise.data.source import Batch, ComputedSource, Source
from layerwise.data.spec import Spec
from layerwise.hardware import precision
from layerwise.layers.principal_components import PrincipalComponents
from layerwise.ops.cost import multiplications, output_shape
from layerwise.ops.steps import flattened
from layerwise.training.augment import augment
from layerwise.training.inference import apply, chunk_rows

_LEAST_IMAGES = 1500


def reduction(of_network: bool) -> PrincipalComponents:
    """For a network's activations; a table's own columns are only rotated."""
    return PrincipalComponents(64, "half", True, True) if of_network else PrincipalComponents(64)


def features_of(module: nn.Module, spec: Spec, work: int) -> Callable[[Tensor], Tensor]:
    """Its outputs, in bfloat16 for images and volumes if that is quicker."""

    def features(values: Tensor) -> Tensor:
        with precision(values.device, work * chunk_rows(spec) * (len(spec.space) > 1)):
            outputs = module(values).float()
        return flattened(outputs, True) if spec.ragged else outputs

    return features


def projection(
    module: nn.Module | None, source: Source, spec: Spec, device: torch.device, share: float = 1.0
) -> Callable[[Tensor], Tensor]:
    """Onto the principal components of the module's features, or else of the rows themselves."""
    layer, module = reduction(module is not None), (module or nn.Identity()).eval()
    features = features_of(module, spec, multiplications(module, spec))
    rows, shape = with_shifted_copies(source, spec), output_shape(module, spec)
    outputs = ComputedSource(len(rows), lambda part: Batch(apply(features, rows, part, spec)))
    output = Spec.of(*shape[: 1 if spec.ragged else None])
    reducer = layer.build(output)[0].to(device)
    layer.learn_from(reducer, outputs, output, device, share)
    return lambda values: reducer(features(values))


def with_shifted_copies(source: Source, spec: Spec) -> Source:
    """The principal components of a few images would describe those images alone."""
    if len(spec.space) < 2 or len(source) >= _LEAST_IMAGES:
        return source

    def take(rows: Tensor) -> Batch:
        images = source.take(rows % len(source)).values
        is_copy = (rows >= len(source)).view(-1, *[1] * len(spec.shape))
        return Batch(torch.where(is_copy, augment(images, ["shift"], spec), images))

    return ComputedSource(_LEAST_IMAGES, take)
