"""`layerwise cache`, and where the user's cache is."""

import os
from pathlib import Path

import platformdirs

from layerwise.features.cache import DiskCache


def user_cache() -> DiskCache:
    root = os.environ.get("LAYERWISE_CACHE") or platformdirs.user_cache_dir("layerwise")
    return DiskCache(Path(root) / "views")


def run(clear: bool) -> None:
    cache = user_cache()
    size = f"{sum(path.stat().st_size for path in cache.entries()) / 1e6:,.1f} MB"
    if not clear:
        print(f"{cache.folder} holds {size}, of at most {cache.most_bytes / 1e6:,.0f} MB")
        return
    for path in cache.entries():
        path.unlink(missing_ok=True)
    print(f"Removed {size} from {cache.folder}")
