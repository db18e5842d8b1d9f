import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import layerwise as lw
from layerwise.encoders import hub

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


@pytest.fixture
def eyes(tmp_path):
    """A tiny convolutional model with random weights, saved as a hub would have it."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=32, hidden_sizes=[256], depths=[1])
    transformers.ResNetModel(config).save_pretrained(folder := tmp_path / "eyes")
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 24}))
    return folder


def test_features_are_computed_once_and_the_file_records_the_revision(
    eyes, digits, monkeypatch, tmp_path
):
    counts, of_images = [], hub.Backbone.of_images
    monkeypatch.setattr(
        hub.Backbone, "of_images", lambda *given: counts.append(len(given[1])) or of_images(*given)
    )
    X, y = digits
    model = lw.Classifier([lw.Pretrained(eyes)], random_state=0)
    model.fit(X[:400], np.where(np.arange(400) < 150, y[:400], None)).save(tmp_path / "m")
    assert sum(counts) == 400 + 1  # The one finds their width.
    loaded = lw.load(tmp_path / "m")
    assert loaded.score(X[400:600], y[400:600]) > 0.5
    with pytest.raises(lw.InputError, match="cannot be exported"):
        loaded.export(tmp_path / "m.onnx")

    hub.backbone.cache_clear()
    (eyes / "preprocessor_config.json").write_text(json.dumps({"size": 32}))
    with pytest.raises(lw.InputError, match="has changed"):
        loaded.predict(X[:1])


def test_text_on_the_command_line(cli, tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very", "film"]
    transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **SMALL)).save_pretrained(
        "ears"
    )
    (tmp_path / "ears" / "vocab.txt").write_text("\n".join(words))
    y = ["good", "bad"] * 20
    texts = [f"{'very ' * (n % 7)}{mood} film {n}" for n, mood in enumerate(y)]
    pd.DataFrame({"id": range(40), "review": texts, "mood": y}).to_csv("t.csv", index=False)
    assert not cli("train", "t.csv", "--target", "mood", "--pretrained", "ears", "--report")[0]
    assert cli("predict", "model.safetensors", "t.csv")[1].startswith(
        "id,prediction,confidence\n0,good"
    )
    layer = lw.Pretrained("ears").fit(texts)
    np.testing.assert_allclose(layer.transform(texts)[:1], layer.transform(texts[:1]), atol=1e-5)


def test_a_folders_code_is_not_run(eyes, digits, tmp_path):
    (eyes / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"},
    }
    (eyes / "config.json").write_text(json.dumps(config))
    with pytest.raises(lw.InputError, match="without running its code"):
        lw.Pretrained(eyes).fit(digits[0][:4])
    assert not (tmp_path / "ran").exists()


def test_a_loaded_model_downloads_nothing(monkeypatch):
    def only_local(name, local_files_only, **_):
        assert local_files_only
        raise FileNotFoundError(name)

    monkeypatch.setattr("huggingface_hub.snapshot_download", only_local)
    with pytest.raises(lw.InputError, match="hf download some/model --revision abc"):
        hub.backbone(hub.Origin("some/model", "abc"))
