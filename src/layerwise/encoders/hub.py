"""A model that was trained elsewhere, through `transformers`, as a function to features."""

import functools
import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from layerwise.errors import InputError, extra, listing
from layerwise.records import saved

_FILES = ["*.json", "model*.safetensors", "*.txt", "*.model"]  # No code, and nothing pickled.
_LONGEST_TEXT = 512


@saved
@dataclass(frozen=True)
class Origin:
    """`revision` is a hub's commit, or for a folder a checksum of its files."""

    name: str
    revision: str

    @classmethod
    def of(cls, name: str, revision: str | None) -> "Origin":
        """This is the only place that downloads."""
        if Path(name).is_dir():
            return cls(str(Path(name).resolve()), _checksum(Path(name)))
        return cls(name, _snapshot(name, revision, may_download=True).name)

    @property
    def is_folder(self) -> bool:
        return self.revision.startswith("sha256:")


class Backbone:
    def __init__(self, folder: Path) -> None:
        transformers = _library()
        settings = {"local_files_only": True, "trust_remote_code": False}
        try:
            with _quiet(transformers):
                model, loading = transformers.AutoModel.from_pretrained(
                    folder,
                    use_safetensors=True,
                    dtype=torch.float32,
                    output_loading_info=True,
                    **settings,
                )
                if lacking := [
                    key
                    for key in loading["missing_keys"]
                    if "pooler" not in key and "mask_token" not in key
                ]:
                    raise ValueError(f"its weights lack {listing(sorted(lacking), 2)}")
                if hasattr(model.config, "vision_config") or vars(model.config).get("mask_ratio"):
                    raise ValueError("it reads both at once, or masks its input at random")
                self.model: Any = model.eval().requires_grad_(False)
                self.kind = {"pixel_values": "image", "input_ids": "text"}[model.main_input_name]
                if self.kind == "text":
                    self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **settings)
                    if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
                        raise ValueError("it has no tokenizer")
                else:
                    self.pixels = json.loads((folder / "preprocessor_config.json").read_bytes())
        except Exception as error:  # Its loaders raise all sorts.
            raise InputError(
                f"{folder} is not a model of images or of text that transformers can open from "
                f"safetensors without running its code ({_first_line(error)})."
            ) from error
        takes = inspect.signature(model.forward).parameters
        self.options = {name: True for name in takes if name == "interpolate_pos_encoding"}

    def side(self, wanted: int | None) -> int:
        """By default the model's own: even a small image's features suffer at a lesser one."""
        usual = self.pixels.get("crop_size") or self.pixels.get("size") or 224
        usual = min(usual.values()) if isinstance(usual, dict) else usual
        patch = getattr(self.model.config, "patch_size", 1)
        return patch * max(1, round((wanted or usual) / patch))

    def of_images(self, images: Tensor, side: int) -> Tensor:
        """From `(rows, 1 or 3, height, width)` in [0, 1]."""
        images = functional.interpolate(images, (side, side), mode="bicubic", antialias=True)
        mean, spread = (
            images.new_tensor(self.pixels.get(name, [0.5] * 3))[:, None, None]
            for name in ("image_mean", "image_std")
        )
        states = self.model((images.clamp(0, 1) - mean) / spread, **self.options).last_hidden_state
        return (
            states.mean((2, 3))
            if states.ndim == 4
            else torch.cat([states[:, 0], states[:, 1:].mean(1)], dim=1)
        )

    def of_texts(self, texts: Sequence[str]) -> Tensor:
        """The mean over each text's tokens."""
        tokenizer = self.tokenizer
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        most = min(
            _LONGEST_TEXT,
            tokenizer.model_max_length,
            getattr(self.model.config, "max_position_embeddings", _LONGEST_TEXT),
        )
        tokens = tokenizer(
            list(texts), padding=True, truncation=True, max_length=most, return_tensors="pt"
        )
        tokens = tokens.to(self.model.device)
        reader: nn.Module = (
            self.model.encoder if self.model.config.is_encoder_decoder else self.model
        )
        mask = tokens["attention_mask"][..., None]
        return (reader(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1).clamp(min=1)


@functools.lru_cache(maxsize=1)
def backbone(origin: Origin) -> Backbone:
    if not origin.is_folder:
        return Backbone(_snapshot(origin.name, origin.revision, may_download=False))
    if not Path(origin.name).is_dir() or _checksum(Path(origin.name)) != origin.revision:
        raise InputError(f"The pretrained model that was in {origin.name} is gone, or has changed.")
    return Backbone(Path(origin.name))


def _snapshot(name: str, revision: str | None, may_download: bool) -> Path:
    transformers = _library()
    from huggingface_hub import snapshot_download

    try:
        with _quiet(transformers):
            settings: dict[str, Any] = {
                "allow_patterns": _FILES,
                "local_files_only": not may_download,
            }
            return Path(snapshot_download(name, revision=revision, **settings))
    except (OSError, ValueError) as error:
        if may_download:
            raise InputError(
                f"{name!r} is no folder, and cannot be downloaded ({_first_line(error)})."
            ) from error
        raise InputError(
            f"This model sits on {name!r}, which is not on this machine. "
            f"To download it: hf download {name} --revision {revision}"
        ) from None


def _checksum(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({path for pattern in _FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"sha256:{digest.hexdigest()}"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _library() -> Any:
    return extra("transformers", "pretrained")


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """It reports the heads that it leaves out, which are not wanted here."""
    logging = transformers.logging
    level, shows_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if shows_bar:
            logging.enable_progress_bar()
