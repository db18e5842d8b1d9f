"""Same person or not? Trains on some people, and verifies pairs of others.

    python examples/faces.py FOLDER [SECONDS]

FOLDER has a subfolder of aligned face crops for each person, as Labeled Faces in the Wild does.
"""

import sys
from pathlib import Path

import numpy as np

import layerwise as lw

paths = np.array(sorted(map(str, Path(sys.argv[1]).glob("*/*.jpg"))))
names = np.array([Path(path).parent.name for path in paths])
strangers = np.isin(names, np.unique(names)[::5])

classifier = lw.Classifier(
    margin=0.25,
    augment=["shift", "mirror", "light", "erase"],
    time_limit=float(sys.argv[2]) if len(sys.argv) > 2 else 120,
    random_state=0,
)
verifier = lw.Verifier(classifier).fit(paths[~strangers], names[~strangers])
print(f"Threshold {verifier.threshold_:.2f}; expected {verifier.estimate_}")

# Each stranger's photo beside the next one, which is sometimes of the same person.
new, who = paths[strangers], names[strangers]
said, same = verifier.predict(new[:-1], new[1:]), who[:-1] == who[1:]
print(f"Accepted {said[same].mean():.0%} of the true pairs, {said[~same].mean():.0%} of the false")
