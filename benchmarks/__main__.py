import argparse
import warnings

from sklearn.exceptions import ConvergenceWarning

from benchmarks import images, intervals, rbm, step, tables
from benchmarks.report import Protocol

BENCHMARKS = {
    "mnist": images.mnist_labels,
    "mnist-sprint": images.mnist_sprint,
    "lenet5": images.lenet5,
    "cifar-few": images.cifar_few,
    "cifar-all": images.cifar_all,
    "step": step.step,
    "tables": tables.all_labels,
    "tables-few": tables.few_labels,
    "tables-time": tables.time_to_score,
    "rare-class": tables.rare_class,
    "intervals": intervals.coverage,
    "rbm": rbm.likelihood,
    "impute": rbm.impute,
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    epilog="\n".join(f"{name:16}{run.__doc__}" for name, run in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="+", choices=BENCHMARKS, metavar="NAME")
parser.add_argument("--tuning", action="store_true", help="use other seeds, and no test row")
arguments = parser.parse_args()
warnings.simplefilter("ignore", ConvergenceWarning)
for name in arguments.names:
    BENCHMARKS[name](Protocol(arguments.tuning))
