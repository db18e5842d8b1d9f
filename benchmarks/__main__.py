import argparse
import warnings

from sklearn.exceptions import ConvergenceWarning

from benchmarks import (
    autoencoders,
    belief,
    images,
    impute,
    interfaces,
    intervals,
    labelling,
    language,
    pictures,
    rbm,
    scale,
    sequences,
    sound,
    sparse,
    step,
    suite,
    tables,
)
from benchmarks.report import Protocol

BENCHMARKS = {
    "suite-tables": suite.tables,
    "suite-table-networks": suite.table_networks,
    "suite-series": suite.series,
    "suite-series-unlabelled": suite.series_unlabelled,
    "suite-series-minute": suite.series_in_a_minute,
    "suite-media": suite.media,
    "refit": interfaces.refit,
    "time-limit": interfaces.time_limit,
    "mnist-draws": images.mnist_draws,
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
    "rbm-epoch": rbm.epoch,
    "rbm-long": rbm.long_run,
    "impute": impute.impute,
    "dbn": belief.wake_sleep,
    "dbn-tuned": belief.fine_tuned,
    "conv-dbn": belief.convolutional,
    "deep-autoencoder": autoencoders.deep,
    "denoising": autoencoders.stacked_denoising,
    "conv-autoencoder": autoencoders.convolutional,
    "odd-rows": autoencoders.odd_rows,
    "presets": autoencoders.presets,
    "lasso": sparse.encoding,
    "dictionary": sparse.learning,
    "digits": sound.official,
    "digits-few": sound.few_labels,
    "digits-speakers": sound.new_speakers,
    "series": sequences.series,
    "adding": sequences.adding,
    "lstm-epoch": sequences.lstm_epoch,
    "volumes": sequences.volumes,
    "word2vec": language.word2vec,
    "word2vec-seeded": language.word2vec_seeded,
    "sst2": language.sentiment,
    "translation": language.translation,
    "transcription": language.transcription,
    "suggest": labelling.suggested,
    "cluster": labelling.clusters,
    "suspects": labelling.flipped,
    "faces": labelling.faces,
    "pretrained": labelling.pretrained,
    "rows": scale.rows,
    "photos": scale.photos,
    "memory-map": scale.memory_map,
    "wide": scale.wide,
    "kills": scale.kills,
    "start-up": interfaces.start_up,
    "predicting": interfaces.predicting,
    "reading": interfaces.reading,
    "small-fit": interfaces.small_fit,
    "everything": interfaces.everything,
    "dense": step.dense,
    "ranks": step.ranks,
    "pictures": pictures.draw,
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    epilog="\n".join(f"{name:24}{run.__doc__}" for name, run in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="+", choices=BENCHMARKS, metavar="NAME")
parser.add_argument("--tuning", action="store_true", help="use other seeds, and no test row")
arguments = parser.parse_args()
warnings.simplefilter("ignore", ConvergenceWarning)
for name in arguments.names:
    BENCHMARKS[name](Protocol(arguments.tuning))
