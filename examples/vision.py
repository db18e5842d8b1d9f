"""From images with no labels to a classifier, by labelling only those that are suggested."""

import numpy as np
from sklearn.datasets import load_digits

import layerwise as lw

digits = load_digits()
X, truth = digits.images, digits.target

chosen = lw.Stack(random_state=0).fit(X).suggest(X, 30)
y = np.full(len(X), None)
y[chosen] = truth[chosen]  # Here you would look at each, and say what it is.

model = lw.Classifier(time_limit=3, random_state=0).fit(X, y)
print(f"From 30 labels, {model.score(X, truth):.1%} of {len(X):,} images are right")
