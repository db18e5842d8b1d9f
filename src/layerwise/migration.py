"""Bringing the record of an older model file up to the present format."""

import re
from typing import Any

_RENAMED = {
    "Beside": "Parallel",
    "Classes": "ClassificationTarget",
    "Committee": "MLPEnsemble",
    "Gist": "MeanEmbedding",
    "Motifs": "RandomConvolutions",
    "Quantity": "RegressionTarget",
    "Sphere": "L2Normalize",
}


def from_format_1(data: Any) -> Any:
    """Classes take their new names. `Kernel`, always the last of a branch, becomes two layers."""
    match data:
        case [*below, {"class": "Kernel", "fields": {"n_components": count, "rank": rank}}]:
            reduction = {"n_components": rank, "whiten": "half", "root": True, "normalize": True}
            return [
                *from_format_1(below),
                {"class": "PrincipalComponents", "fields": reduction},
                {"class": "RandomFourierFeatures", "fields": {"n_components": count}},
            ]
        case [str(name), {"array": _} as array]:
            pattern = r"\d+(?=\.(frequencies|phases)$)"
            return [re.sub(pattern, lambda layer: str(int(layer[0]) + 1), name), array]
        case [{"class": "Classifier" | "Regressor"} as model, {"dict": state}] if (
            "network_" in dict(state)
        ):
            no_members = ["members_", {"dict": []}]
            return [from_format_1(model), {"dict": [*from_format_1(state), no_members]}]
        case list():
            return [from_format_1(item) for item in data]
        case {"class": name, "fields": fields}:
            return {"class": _RENAMED.get(name, name), "fields": from_format_1(fields)}
        case dict():
            return {key: from_format_1(item) for key, item in data.items()}
    return data
