"""From a list of layers to a network: presets, building, greedy learning and tracing."""
