import os
from typing import Any, final

import torch
from torch import Tensor, nn

from layerwise.data.source import Source
from layerwise.data.spec import Spec
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.hub import Origin
from layerwise.errors import InputError
from layerwise.files import PathLike
from layerwise.layers.base import UnsupervisedLayer
from layerwise.records import saved
from layerwise.training.inference import apply
from layerwise.training.run import Stage


@saved
@final
class Pretrained(UnsupervisedLayer):
    """A frozen model of images or of text, as the bottom layer. It needs the extra `pretrained`.

    Parameters
    ----------
    name_or_folder : str or path
        A model on the Hugging Face hub, such as "facebook/dinov2-small", or a folder with one.
        It must have safetensors weights. None of its code is run.
    revision : str or None
        A branch, tag or commit on the hub. The model file records the commit that was used.
    """

    rereads_rows = False
    device, random_state, verbose = "auto", 0, "auto"

    def __init__(self, name_or_folder: PathLike, revision: str | None = None) -> None:
        self.name_or_folder = name_or_folder
        self.revision = revision

    @property
    def title(self) -> str:
        return f"Pretrained({self.name_or_folder})"

    def origin(self) -> Origin:
        return Origin.of(os.fspath(self.name_or_folder), self.revision)

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        if spec.kind != "features":
            raise InputError(f"{self.title} must be the first of the layers.")
        return _Centring(spec.size), Spec.of(spec.size)

    def learn(self, module: Any, source: Source, spec: Spec, stage: Stage) -> None:
        rows = stage.run.rows(len(source), 10_000)
        module.mean = apply(nn.Identity(), source, rows, spec).mean(0)

    def _encoder_config(self, X: Any) -> EncoderConfig:
        return EncoderConfig(pretrained=self.origin())


class _Centring(nn.Module):
    """The frozen model itself runs in the encoder, so that it sees each row only once."""

    mean: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))

    def forward(self, values: Tensor) -> Tensor:
        return values - self.mean
