"""From the options of `train` or `compare` to data, a task and a model's settings."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from layerwise.cli.files import about, read
from layerwise.cli.labels import add_labels
from layerwise.cli.telling import tell
from layerwise.data.cells import find_column
from layerwise.encoders.columns import UNUSED_TYPES, guess_group, learn_column
from layerwise.encoders.kinds import KINDS
from layerwise.encoders.table import TableEncoder
from layerwise.errors import InputError, check_choice, listing
from layerwise.estimators import load
from layerwise.evaluation.metrics import METRICS
from layerwise.layers import Pretrained
from layerwise.readers.inputs import Data, Dialect, Layout, Options
from layerwise.readers.media import kind_of_file
from layerwise.stacking.plan import Plan
from layerwise.stacking.presets import PRESETS
from layerwise.targets.labels import are_quantities

_TASKS = ("auto", "classify", "regress", "features", "generate", "sequence")


@dataclass(frozen=True)
class Request:
    data: Path
    target: str | None
    unlabeled: Path | None
    layers: str
    pretrained: str | None
    kind: str
    task: str
    metric: str
    id: str | None
    drop: list[str] | None
    type: list[str] | None
    size: int | None
    window: float | None
    group: str | None
    epochs: int | None
    time_limit: float | None
    seed: int | None
    device: str
    encoding: str | None
    decimal: str | None
    header: bool | None
    dates: str | None
    labels: list[Path] | None = None
    test: Path | None = None

    @property
    def bottom(self) -> Path:
        """The saved model that the layers start with, if they do."""
        return Path(self.layers.split(",")[0].strip())

    @property
    def inputs(self) -> list[Path | None]:
        return [self.data, self.unlabeled, self.test, self.bottom, *(self.labels or ())]


@dataclass(frozen=True)
class Prepared:
    task: str
    data: Data
    more: Any  # Rows without labels.
    test: Data | None
    groups: pd.Series | None
    settings: dict[str, Any]
    listed: list[str]  # The files that any of the data names.


def prepare(request: Request) -> Prepared:
    check_choice("--task", request.task, _TASKS)
    check_choice("--kind", request.kind, ("auto", *KINDS))
    check_choice("--metric", request.metric, ("auto", *METRICS))
    types = _types(request)
    data, more, test = _read_all(request, types)
    with about(request.data):
        types = {data.column(name): type for name, type in types.items()}
        task = _task(request, data)
        if task == "generate" and data.y is not None and data.y.isna().all():
            data.y = data.numeric_y = None
        groups = _groups(request.group, data, types)
    if task in ("classify", "regress"):
        _check_bottom(request.bottom, request.target)
    layers: Any = request.layers
    if request.pretrained:
        if layers in PRESETS and layers != "auto":
            raise InputError("Above --pretrained, --layers must be a list, such as dense:256.")
        layers = [Pretrained(request.pretrained), *Plan.of(layers).listed]
    settings = {
        "layers": layers,
        "kind": "text" if isinstance(data.X, pd.Series) else request.kind,
        "types": types if types and isinstance(data.X, pd.DataFrame) else None,
        "epochs": request.epochs,
        "time_limit": request.time_limit,
        "device": request.device,
        "random_state": request.seed,
        "verbose": True,
    }
    if request.size is not None:
        settings["size"] = request.size
    if request.window is not None:
        settings["window"] = int(request.window) if request.window.is_integer() else request.window
    listed = [path for part in (data, more, test) if part for path in part.listed]
    return Prepared(task, data, more and more.X, test, groups, settings, listed)


def _check_bottom(path: Path, target: str | None) -> None:
    if not target or path.suffix != ".safetensors":
        return
    encoder = load(path).encoder_
    columns = encoder.columns if isinstance(encoder, TableEncoder) else ()
    if find_column(target, [c.name for c in columns if c.type not in UNUSED_TYPES]) is not None:
        raise InputError(
            f"{path} has the target as a feature: train it again with --drop {target}."
        )


def _read_all(request: Request, types: dict[str, str]) -> tuple[Data, Data | None, Data | None]:
    """The training data, any unlabelled rows, and any test data, read alike."""
    path_column = next((name for name, type in types.items() if type == "path"), None)
    options = Options(
        target=request.target or ("label" if request.labels else None),
        needs_target=not request.labels,
        kind=request.kind,
        dialect=Dialect(request.encoding, request.decimal, request.header, request.dates),
        like=Layout(path_column=path_column, id_column=request.id),
        without=[path for path in (request.unlabeled, request.test) if path],
    )
    data = read(request.data, options)
    add_labels(data, request.labels or (), request.target)
    if request.target and not (data.layout.names or request.labels):
        raise InputError(f"--target names a table's column, but {request.data} is not a table.")
    kind = kind_of_file(data.X[0]) if isinstance(data.X, list) else None
    kind = "text" if isinstance(data.X, pd.Series) else kind
    options = dataclasses.replace(
        options,
        needs_target=True,
        like=data.layout,
        without=(),
        kind=kind or options.kind,
        reads_files=bool(kind),
    )
    # A file of lines may follow a folder.
    like = dataclasses.replace(data.layout, was_folder=False)
    loose = dataclasses.replace(options, needs_target=False, like=like)
    more = read(request.unlabeled, loose) if request.unlabeled else None
    return data, more, read(request.test, options) if request.test else None


def _types(request: Request) -> dict[str, str]:
    types = dict.fromkeys(request.drop or (), "drop") | ({request.id: "id"} if request.id else {})
    for word in request.type or ():
        name, equals, type = word.rpartition("=")
        if not equals:
            raise InputError(f"--type needs COLUMN=TYPE, such as zip=category; got {word!r}.")
        types[name] = type.strip()
    return types


def _groups(name: str | None, data: Data, types: dict[str, str]) -> pd.Series | None:
    """Each readable row's group. A table's column of groups is marked as no feature in `types`."""
    if name is None:
        # A table of features finds its own groups. One that lists files is not passed on.
        name = _group_column(data, types) if data.key else None
        if name is None:
            return None
        tell(f"Column {name!r} gives the groups")
    if not data.key or find_column(name, list(data.cells)) is not None:
        types[data.column(name)] = "group"
        return data.cells[data.column(name)].iloc[data.readable]
    try:
        pattern = re.compile(name)
    except re.error as error:
        raise InputError(
            f"--group {name!r} is no column, and no regular expression ({error})."
        ) from None
    paths = [Path(path).as_posix() for path in data.cells[data.key].iloc[data.readable]]
    matches = [pattern.search(path) for path in paths]
    if None in matches:
        raise InputError(
            f"--group {name!r} is no column, and does not match {paths[matches.index(None)]}."
        )
    groups = pd.Series([match.group(min(1, pattern.groups)) for match in matches if match])
    tell(f"Groups: {listing(groups.unique(), 12)}")
    return groups


def _group_column(data: Data, types: dict[str, str]) -> str | None:
    names = list(data.cells)
    typed = {names.index(name): type for name, type in types.items()}
    if data.y is not None and data.y.name in names:
        typed[names.index(data.y.name)] = "drop"
    marked = [name for name, type in types.items() if type == "group"]
    repeated = [
        name for name, type in types.items() if type == "id" and not data.cells[name].is_unique
    ]
    guessed = [names[position] for position in guess_group(data.cells, names, typed)]
    return next(iter(marked + repeated + guessed), None)


def _task(request: Request, data: Data) -> str:
    labels = data.y if data.numeric_y is None else data.numeric_y
    if request.task in ("features", "generate"):
        return request.task
    if labels is None or labels.isna().all():
        hint = (
            " Name the column to predict with --target."
            if isinstance(data.X, pd.DataFrame) and labels is None
            else ""
        )
        if request.task != "auto":
            raise InputError(f"--task {request.task} needs labels, and there are none.{hint}")
        tell(f"There are no labels, so only features are learned.{hint}")
        return "features"
    if request.task != "auto":
        return request.task
    task = "regress" if not request.data.is_dir() and are_quantities(labels) else "classify"
    if task == "classify" and learn_column("label", labels, None, False).type == "text":
        task = "sequence" if labels.nunique() > labels.count() / 2 else task
    tell(f"Task: {task} (--task overrides this)")
    return task
