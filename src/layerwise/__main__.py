"""The process that the command line runs in."""

import gc

from layerwise.cli import main


def run() -> None:
    # The collector would otherwise walk PyTorch's objects again and again as they are imported,
    # and once more on the way out: a quarter of a short command's time.
    gc.set_threshold(500_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
