"""Spoken words, scored on speakers that the model has not heard.

    python examples/speech.py FOLDER [SECONDS]

FOLDER has clips named WORD_SPEAKER_TAKE.wav, as the Free Spoken Digit Dataset does.
"""

import sys
from pathlib import Path

import layerwise as lw

clips = sorted(Path(sys.argv[1]).rglob("*.wav"))
words, speakers, _ = zip(*(clip.stem.split("_") for clip in clips), strict=True)

model = lw.Classifier(time_limit=float(sys.argv[2]) if len(sys.argv) > 2 else 60, random_state=0)
model.fit(clips, words, groups=speakers)
print(f"For a new speaker: {model.estimate_}")
nearest = model.similar(clips[0], clips)
print(f"Nearest to {clips[0].name}:", *(clips[row].name for row in nearest.row))
