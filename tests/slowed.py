"""The command line, with slow steps and frequent checkpoints, for a test to interrupt."""

import time

from layerwise.cli import main
from layerwise.training import journal, optimizer

journal._LEAST_SECONDS, step = 0.05, optimizer.Optimizer.step
optimizer.Optimizer.step = lambda *given: step(*given) or time.sleep(0.1)
main()
