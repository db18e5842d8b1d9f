"""Backpropagation: a hidden layer learns what no line can, and its gradient fades with depth."""

import numpy as np

import layerwise as lw

X = np.random.default_rng(0).uniform(-1, 1, (600, 2))
y = X[:, 0] * X[:, 1] > 0  # Exclusive or.

for layers in ([], [lw.Dense(16, "tanh")]):
    model = lw.Classifier(layers, epochs=150, random_state=0).fit(X, y)
    print(f"Depth {lw.flow_graph(model).depth}: {model.score(X, y):.0%} right")

# Going back, each sigmoid multiplies the gradient by its slope, which is at most a quarter.
deep = lw.Classifier([lw.Dense(16, "sigmoid")] * 6, epochs=1, random_state=0).fit(X, y)
print(lw.flow_graph(deep, X, y))
