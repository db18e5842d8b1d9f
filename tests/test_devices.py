"""On a stand-in that checks the placement of tensors, and on a GPU if there is one."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from mock_gpu import mock_gpu
from sklearn.base import clone

import layerwise as lw
from layerwise.hardware import device_of

pytestmark = pytest.mark.filterwarnings("ignore::layerwise.LayerwiseWarning")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(
    params=[mock_gpu, pytest.param(contextlib.nullcontext, marks=needs_gpu)], ids=["mock", "real"]
)
def gpu(request):
    return request.param


@pytest.fixture
def data(digits, customers, tmp_path):
    X, y = digits[0][:160] / 16, digits[1][:160] % 3
    texts = [
        " ".join(map(str, (8 * image[3, : 4 + n % 4]).astype(int))) for n, image in enumerate(X)
    ]
    paths = [str(tmp_path / f"{n}.wav") for n in range(160)]
    for n, path in enumerate(paths):
        soundfile.write(path, np.sin(np.arange(900 + 3 * n) * (0.3 + y[n])), 8000)
    table = customers.drop(columns="churn").assign(visits=customers.visits.where(y > 0))
    forms = {
        "table": table,
        "mixed": table.assign(note=texts),
        "image": X,
        "volume": np.repeat(X[:, None], 8, 1),
        "series": [image.reshape(-1, 2)[: 20 + n % 9] for n, image in enumerate(X)],
        "audio": paths,
        "text": texts,
    }
    return forms, pd.Series(y).where(np.arange(160) < 60)


def test_the_stand_in_refuses_what_cuda_would():
    with mock_gpu():
        here, there = torch.arange(3), torch.arange(3).to("cuda") + 1
        for wrong in (lambda: here + there, lambda: here[there - 1], lambda: there[here].numpy()):
            with pytest.raises((RuntimeError, TypeError)):
                wrong()
        assert (there.cpu() + here).tolist() == [1, 3, 5]


SHORT = {"epochs": 2}
MODELS = [
    *(
        (kind, lw.Classifier(time_limit=0.3))
        for kind in ("table", "image", "volume", "series", "audio", "text")
    ),
    ("table", lw.Classifier(batch_size=32, warm_start=True)),
    ("table", lw.Regressor()),
    ("series", lw.Classifier()),
    ("mixed", lw.Regressor(types={"note": "text"}, time_limit=0.3)),
    (
        "image",
        lw.Classifier(
            "lenet5", augment=["shift", "warp", "nudge", "light", "erase", "flip"], **SHORT
        ),
    ),
    ("volume", lw.Classifier("cnn", augment=["shift"], **SHORT)),
    ("audio", lw.Classifier("dbn", time_limit=0.2)),
    ("series", lw.Regressor([lw.LSTM(8, bidirectional=True, **SHORT)], window=10, **SHORT)),
    ("table", lw.Classifier("mlp", margin=0.2, **SHORT)),
    ("table", lw.DBN([8, 8], wake_sleep_epochs=2, **SHORT)),
    ("table", lw.RBM(8, hidden="relu", **SHORT)),
    ("table", lw.Stack(unroll_epochs=2, **SHORT)),
    ("image", lw.Stack([lw.ConvRBM(4, 3), lw.ConvAutoencoder(4)], **SHORT)),
    ("image", lw.SparseCoding(8, **SHORT)),
    ("text", lw.Stack()),
    ("text", lw.Word2Vec(8)),
    ("text", lw.Seq2Seq(n_components=8, **SHORT)),
    ("audio", lw.Seq2Seq(n_components=8, **SHORT)),
]


@pytest.mark.parametrize(
    ("kind", "model"),
    MODELS,
    ids=lambda value: getattr(type(value), "__name__", "").replace("str", str(value)),
)
def test_a_model_trains_on_the_gpu_by_default_and_opens_on_the_cpu(
    gpu, data, kind, model, tmp_path
):
    (forms, y), model = data, clone(model).set_params(random_state=0)
    X, y = forms[kind], forms["text"] if isinstance(model, lw.Seq2Seq) else y
    with gpu():
        features = model.fit(X, y).transform(X)
        assert device_of(model.network_).type == "cuda"
        model.save(tmp_path / "m")
        for name in ("predict", "score_samples", "cluster", "suggest", "impute"):
            if hasattr(model, name) and (kind == "table" or name != "score_samples"):
                getattr(model, name)(
                    X.dropna() if name == "score_samples" else X,
                    **{"steps": 5} if name == "score_samples" and hasattr(model, "sample") else {},
                )
        if hasattr(model, "sample"):
            model.sample(3, steps=5)
        if hasattr(model, "suspects"):
            model.suspects(X, y)
        assert lw.flow_graph(model, X).nodes
    np.testing.assert_allclose(lw.load(tmp_path / "m").transform(X), features, atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        (k, m)
        for k, m in MODELS
        if k in ("table", "image", "volume") and not isinstance(m, lw.SparseCoding)
    ],
    ids=lambda value: getattr(type(value), "__name__", "").replace("str", str(value)),
)
def test_no_step_on_rows_of_one_size_waits_for_the_gpu(data, kind, model):
    with mock_gpu() as watched:
        clone(model).fit(data[0][kind], data[1])
    assert not watched.waits
