"""`layerwise demo`: the main job on scikit-learn's bundled digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from layerwise.cli.contest import compare
from layerwise.cli.telling import tell, timing
from layerwise.estimators import Classifier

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
    with timing():
        outcome = model._fit(X, labels)
    compare(model, outcome, (X_test, y_test))
    print("Now try your own: layerwise train photos/, or layerwise train table.csv --target COLUMN")
