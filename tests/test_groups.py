import numpy as np
import pandas as pd
import pytest

import layerwise as lw
from layerwise.data import splits


@pytest.fixture
def visits():
    """Each patient's rows are alike and share a label, which nothing predicts for a new patient."""
    random = np.random.default_rng(0)
    patient = np.arange(40).repeat(8)
    X = random.normal(size=(40, 6))[patient] + random.normal(0, 0.05, (320, 6))
    return pd.DataFrame(X).add_prefix("x"), patient % 2, patient


def test_the_estimate_is_for_new_groups(visits):
    X, y, patient = visits
    assert lw.Classifier(random_state=0).fit(X, y).estimate_.low > 0.85
    estimate = lw.Classifier(random_state=0).fit(X, y, groups=patient).estimate_
    assert estimate.low < 0.5 < estimate.high < 0.85
    assert estimate.high - estimate.low > 0.2


def test_repeated_ids_are_groups_and_no_feature(visits):
    X, y, patient = visits
    model = lw.Classifier(random_state=0).fit(X.assign(patient_id=patient, type_id=patient % 3), y)
    assert [c.type for c in model.encoder_.columns[-2:]] == ["group", "number"]
    assert model.estimate_.high < 0.85
    assert len(model.predict(X.assign(type_id=0))) == len(X)


@pytest.mark.parametrize("option", ["--group", "--id"])
def test_a_column_of_groups_on_the_command_line(cli, visits, option):
    X, y, patient = visits
    X.assign(who=patient, y=y).to_csv("in.csv", index=False)
    assert "40 groups" in cli("train", "in.csv", "--target", "y", option, "who", "--seed", 0)[2]
    assert lw.load("model.safetensors").estimate_.high < 0.85


@pytest.mark.parametrize("seed", range(5))
def test_no_chain_of_ties_crosses_a_split(seed):
    random = np.random.default_rng(seed)
    copies, groups = np.arange(300), random.integers(30, size=300)
    copies[random.choice(300, 8)] = random.choice(300, 8)
    related, labels = splits.Groups(copies, None, groups), random.integers(3, size=300)
    for split in (
        splits.hold_out(labels, related, 0.2, seed),
        splits.cross_validation(labels, related, 5, seed),
    ):
        assert len(set(split.fold)) > 1
        for tie in (copies, groups):
            assert pd.Series(split.fold).groupby(tie).nunique().max() == 1


def test_groups_that_cannot_serve_are_refused(visits):
    X, y, patient = visits
    with pytest.raises(lw.InputError, match="each of the 320 rows"):
        lw.Classifier().fit(X, y, groups=patient[:5])
    with pytest.raises(lw.InputError, match="in one group"):
        lw.Classifier().fit(X, y, groups=["a"] * 320)
