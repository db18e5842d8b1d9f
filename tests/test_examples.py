import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        ("vision", [], "From 30 labels, 9"),
        ("speech", [".", "0.3"], "For a new speaker: accuracy"),
        ("language", ["c.txt", "cat"], "Like 'cat': dog"),
        ("faces", [".", "0.3"], "of the true pairs"),
        ("lesson_backpropagation", [], "vanishing gradient"),
        ("lesson_contrastive_divergence", [], "After 1,000 epochs"),
        ("lesson_wake_sleep", [], "60 epochs of wake-sleep"),
    ],
)
def test_each_example_runs(name, words, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("c.txt").write_text("the cat eats food\nthe dog eats food\na red bus drives\n" * 200)
    for n in range(30):
        soundfile.write(f"{n % 2}_{n % 5}_{n}.wav", np.sin(np.arange(2000 + n) * (1 + n % 2)), 8000)
        Path(str(n // 3)).mkdir(exist_ok=True)
        Image.fromarray(np.random.default_rng(n).integers(256, size=(16, 16), dtype=np.uint8)).save(
            f"{n // 3}/{n}.jpg"
        )
    monkeypatch.setattr(sys, "argv", [name, *words])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert expected in capsys.readouterr().out
