"""How good a model is: metrics, their intervals, shallow baselines and the verdict."""
