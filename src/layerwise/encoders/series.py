"""The encoder for series: each channel at unit scale, with gaps bridged and nothing resampled."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np
import pandas as pd

from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.columns import UNUSED_TYPES
from layerwise.encoders.frames import as_table
from layerwise.encoders.scaling import Scaling
from layerwise.encoders.sequence import Framing, SequenceEncoder
from layerwise.encoders.table import TableEncoder
from layerwise.errors import InputError, check_count, counted, listing
from layerwise.readers.recordings import Recording, as_recording
from layerwise.records import saved

_LONG = 4096  # Steps. Longer recordings are cut into windows of a quarter of this.
_VALUES_AT_ONCE, _SURVEYED_VALUES = 2**20, 2**23


@saved
@final
@dataclass(frozen=True)
class SeriesEncoder(SequenceEncoder):
    """One scale for each channel serves all the recordings, so that amplitude survives."""

    kind: ClassVar[str] = "series"

    framing: Framing
    scaling: Scaling
    channels: tuple[str, ...]  # Empty unless they have names.
    clocks: tuple[str, ...]
    table: TableEncoder | None  # Finds the steps, if a row of a wide table is a recording.
    given_ndim: int  # Of the training array; 0 if it was a list.

    @classmethod
    def learn(cls, parts: Sequence[Any], config: EncoderConfig) -> "SeriesEncoder":
        check_count("window, in steps,", config.window, 2, optional=True)
        table = _wide_table(parts, config) if isinstance(parts[0], pd.DataFrame) else None
        found = [recording for part in parts for recording in _split(_thinned(part), table)]
        channels, clocks = (_usual([r.channels for r in found]), _usual([r.clocks for r in found]))
        widths = [recording.select(channels).shape[1] for recording in found]
        arrays = [_aligned(recording, channels, int(np.median(widths))) for recording in found]
        lengths = [len(array) for array in arrays]
        guess = _LONG // 4 if np.median(lengths) > _LONG else None
        guess = guess or (_LONG if max(lengths) > 4 * _LONG else None)
        framing = Framing.learn(lengths, config.window, guess, config)  # type: ignore[arg-type]
        scaling = Scaling.learn(np.concatenate(arrays), "standard")
        return cls(
            framing,
            scaling,
            channels,
            tuple(n for n in clocks if n not in channels),
            table,
            getattr(parts[0], "ndim", 0),
        )

    @property
    def n_channels(self) -> int:
        return len(self.scaling.center)

    @property
    def n_features_in(self) -> int:
        return self.table.n_features_in if self.table else self.framing.steps

    @property
    def feature_names_in(self) -> np.ndarray | None:
        return self.table.feature_names_in if self.table else None

    def groups(self, data: Any) -> np.ndarray | None:
        return self.table.groups(data) if self.table and isinstance(data, pd.DataFrame) else None

    def recordings(self, data: Any) -> Iterator[np.ndarray]:
        is_flat = not isinstance(data, list) and data.ndim == 2
        if is_flat and self.given_ndim != 2 and (self.n_channels > 1 or data.shape[1] == 1):
            raise InputError(
                f"X is shaped {data.shape}, like one recording: put it in a list, as [X]."
            )
        found, count = _split(data, self.table), max(1, _VALUES_AT_ONCE // self.spec.size)
        while part := list(itertools.islice(found, count)):
            arrays = [_bridged(_aligned(r, self.channels, self.n_channels)) for r in part]
            ends = np.cumsum([len(array) for array in arrays])
            yield from np.split(self.scaling.apply(np.concatenate(arrays)), ends[:-1])

    def decode(self, values: np.ndarray) -> np.ndarray:
        steps = values.reshape(len(values), self.n_channels, -1).transpose(0, 2, 1)
        series = self.scaling.invert(steps)
        return series[..., 0] if self.given_ndim == 2 else series

    def log_stretch(self, values: np.ndarray) -> np.ndarray:
        steps = values.reshape(len(values), self.n_channels, -1).transpose(0, 2, 1)
        return self.scaling.log_slope(steps).transpose(0, 2, 1).reshape(values.shape)

    def describe(self) -> list[str]:
        framing, names = self.framing, f": {listing(self.channels, 12)}" * bool(self.channels)
        channels = counted(self.n_channels, "channel")
        lines = [f"Series of about {framing.steps:,} steps, in {channels}{names}"]
        if self.table:
            lines += [line for line in self.table.describe() if not line.startswith("Numbers")]
        if self.clocks:
            lines.append(f"Clocks, not used as channels: {listing(self.clocks)}")
        if framing.window:
            lines.append(f"Cut into windows of {framing.window:,} steps (window overrides this)")
        if framing.mode == "stretched":
            lines.append("These layers need one length, so each series is stretched to it")
        return lines


def _split(data: Any, table: TableEncoder | None) -> Iterator[Recording]:
    if isinstance(data, pd.DataFrame) and table:
        data = table.numbers(data)
    elif not isinstance(data, list) and data.ndim < 3:
        data = np.asarray(as_table(data))
    return (as_recording(item, position) for position, item in enumerate(data))


def _thinned(part: Any) -> Any:
    """A large array's scales and lengths show in a sample of its rows."""
    return part[:: 1 + part.size // _SURVEYED_VALUES] if isinstance(part, np.ndarray) else part


def _wide_table(parts: Sequence[Any], config: EncoderConfig) -> TableEncoder:
    table = TableEncoder.learn(parts, EncoderConfig(types=config.types, scaling="none"))
    used = [column for column in table.columns if column.type not in UNUSED_TYPES]
    stems = [re.sub(r"[\d.,\-]+", "", column.name) for column in used]
    stem, count = Counter(stems).most_common(1)[0]
    typed = {str(key).casefold() for key in config.types or {}}
    if odd := [
        column.name
        for column, own in zip(used, stems, strict=True)
        if column.type != "number"
        or (own != stem and count >= 0.8 * len(used) and column.name.casefold() not in typed)
    ]:
        raise InputError(
            f"In a wide table of series each column is one step, but {listing(odd)} does not look "
            "like one: give it the type 'drop', 'id', 'group' or 'number'."
        )
    return table


def _usual(names: list[Sequence[str]]) -> tuple[str, ...]:
    """Those that come over half as often as the commonest: no one file decides."""
    counts = Counter(name for own in names for name in own)
    return tuple(name for name, count in counts.items() if 2 * count > max(counts.values()))


def _aligned(recording: Recording, channels: tuple[str, ...], count: int) -> np.ndarray:
    values = recording.select(channels)
    if values.shape[1] != count:
        raise InputError(
            f"{recording.origin} has {values.shape[1]} channels, but the others have {count}. "
            "Series are shaped (rows, steps, channels)."
        )
    return values


def _bridged(values: np.ndarray) -> np.ndarray:
    """Each gap as a straight line. A channel with no value at all is left for its mean."""
    blank = np.isnan(values)
    if not blank.any():
        return values
    values, steps = values.copy(), np.arange(len(values))
    for channel in np.flatnonzero(blank.any(0) & ~blank.all(0)):
        known = ~blank[:, channel]
        values[:, channel] = np.interp(steps, steps[known], values[known, channel])
    return values
