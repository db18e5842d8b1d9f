"""A record as one self-contained HTML page, or as a short form for a notebook."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np

from layerwise.report import charts
from layerwise.report.grid import image_grid
from layerwise.report.record import Box, Record

_BOX_WIDTH, _ROW_HEIGHT = 250, 58


def page(record: Record) -> str:
    return _render("page.html", record)


def short_form(record: Record) -> str:
    return _render("short.html", record)


def _render(template: str, record: Record) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("layerwise.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"uri": _uri, "grid": _grid}
    stages = record.history.groupby(["stage", "layer"], sort=False)
    return environment.get_template(template).render(
        vars(record), charts=charts, stages=list(stages), drawing=_laid_out(record.graph)
    )


def _uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _grid(pictures: np.ndarray, columns: int = 1) -> str:
    image_grid(pictures.reshape(-1, *pictures.shape[-3:]), columns).save(
        buffer := io.BytesIO(), "PNG"
    )
    return _uri(buffer.getvalue())


def _laid_out(boxes: Sequence[Box]) -> dict[str, Any]:
    """Each box below all its inputs, and under its first one if there is room."""
    places: list[tuple[int, int]] = []
    for box in boxes:
        row = 1 + max((places[i][1] for i in box.inputs), default=-1)
        column = min((places[i][0] for i in box.inputs), default=0)
        while (column, row) in places:
            column += 1
        places.append((column, row))
    corners = [(column * _BOX_WIDTH, row * _ROW_HEIGHT) for column, row in places]
    width, height = np.max([(0, 0), *corners], axis=0) + np.array([_BOX_WIDTH, _ROW_HEIGHT])
    edges = [
        (corners[i], corner) for box, corner in zip(boxes, corners, strict=True) for i in box.inputs
    ]
    return {
        "boxes": list(zip(boxes, corners, strict=True)),
        "edges": edges,
        "width": width,
        "height": height,
    }
