"""Writing a classifier or a regressor as ONNX, once ONNX Runtime has agreed with it."""

import contextlib
import copy
import io
import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.encoders.base import Encoder
from layerwise.errors import ExportError, extra
from layerwise.export.preprocessing import Inputs, Preprocessing, preprocessing_for
from layerwise.export.rewriting import Rewriting
from layerwise.files import PathLike, replacing
from layerwise.targets.classification import ClassificationTarget
from layerwise.targets.regression import RegressionTarget

_OPSET = 18
_TOLERANCE = 1e-4
_CHECKS = ((1, 0.6), (37, 1.7))  # Rows, and their length over the traced one.


class _Whole(nn.Module):
    def __init__(
        self,
        preprocessing: Preprocessing,
        network: nn.Module,
        target: ClassificationTarget | RegressionTarget,
        discounts: np.ndarray,
    ) -> None:
        super().__init__()
        self.preprocessing, self.network, self.target, self.discounts = (
            preprocessing,
            network,
            target,
            discounts,
        )

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with Rewriting() if torch.jit.is_tracing() else contextlib.nullcontext():
            outputs = self.network(self.preprocessing(*inputs))
        if isinstance(self.target, RegressionTarget):
            scale, mean = torch.tensor([self.target.scale, self.target.mean], dtype=torch.float64)
            return (self.target.clip(outputs[:, 0].double()) * scale + mean,)
        return (
            outputs.softmax(1),
            (outputs - torch.tensor(self.discounts).float()).argmax(1),
            outputs,
        )


def export(
    encoder: Encoder,
    network: nn.Module,
    target: ClassificationTarget | RegressionTarget,
    discounts: np.ndarray,
    path: PathLike,
) -> None:
    """`discounts` are taken from the logits before a class is chosen."""
    onnx, preprocessing = extra("onnx", "onnx"), preprocessing_for(encoder)
    whole = _Whole(preprocessing, copy.deepcopy(network).cpu(), target, discounts).eval()
    outputs = (
        ["prediction"]
        if isinstance(target, RegressionTarget)
        else ["probabilities", "class", "logits"]
    )
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = onnx.load_from_string(_traced(whole, preprocessing.example(3, 1.0), outputs))
        about = {"kind": encoder.kind, "target": target.name, "inputs": preprocessing.description()}
        about |= (
            {"classes": target.values.tolist()} if isinstance(target, ClassificationTarget) else {}
        )
        onnx.helper.set_model_props(model, {"layerwise": json.dumps(about)})
        _check(contents := model.SerializeToString(), whole)
    with replacing(path) as file:
        file.write(contents)


def _traced(whole: _Whole, inputs: Inputs, outputs: Sequence[str]) -> bytes:
    axes = {name: {0: "rows"} for name in (*inputs, *outputs)}
    if whole.preprocessing.has_length:
        axes[list(inputs)[-1]][1] = "length"
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `_check` finds what tracing froze.
        try:
            # The tracing exporter is many times quicker, and keeps a recurrence's length free.
            torch.onnx.export(
                whole, tuple(inputs.values()), buffer, input_names=list(inputs),
                output_names=outputs, dynamic_axes=axes, opset_version=_OPSET, dynamo=False,
            )  # fmt: skip
        except RuntimeError as error:
            raise ExportError(
                f"PyTorch cannot export this network ({str(error)[:300]})."
            ) from error
    return buffer.getvalue()


def _check(contents: bytes, whole: _Whole) -> None:
    runtime = extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    unit = whole.target.scale if isinstance(whole.target, RegressionTarget) else 1.0
    checks = [whole.preprocessing.example(*size) for size in _CHECKS]
    try:
        session = runtime.InferenceSession(contents, options, ["CPUExecutionProvider"])
        found = [
            session.run(None, {k: v.numpy() for k, v in inputs.items()})[0] for inputs in checks
        ]
    except Exception as error:  # Its errors share no narrower class.
        raise ExportError(f"ONNX Runtime cannot run the export ({str(error)[:300]}).") from error
    for inputs, theirs in zip(checks, found, strict=True):
        ours = whole(*inputs.values())[0].numpy()
        gap = np.abs(theirs - ours).max() / unit if theirs.shape == ours.shape else np.inf
        if not gap <= _TOLERANCE:
            raise ExportError(
                f"ONNX Runtime's answers differ by {gap:.2g}, so nothing was written."
            )
