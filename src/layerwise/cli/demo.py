"""`layerwise demo`: the main job on scikit-learn's bundled digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from layerwise.cli.files import tell
from layerwise.cli.train import fit_and_compare
from layerwise.models import Classifier

_LABELS = 50


def run() -> None:
    digits = load_digits()
    X, X_test, y, y_test = train_test_split(
        digits.images, digits.target, stratify=digits.target, random_state=0
    )
    kept, _ = train_test_split(np.arange(len(y)), train_size=_LABELS, stratify=y, random_state=0)
    labels = np.full(len(y), None)
    labels[kept] = y[kept]
    tell(f"Handwritten digits: {len(y):,} images, with all but {_LABELS} of their labels hidden")
    model = Classifier(random_state=0, verbose=True)
    fit_and_compare(model, X, labels, None, None)
    print(
        f"\nOn {len(y_test)} test images that it never saw, its accuracy is {model.score(X_test, y_test):.1%}."
    )
    print(
        "Now try your own:  layerwise train photos/   or   layerwise train table.csv --target COLUMN"
    )
