import numpy as np
import pandas as pd
import pytest
import torch

import layerwise as lw
from layerwise.encoders.base import EncoderConfig
from layerwise.encoders.kinds import learn_encoder


def learn(frame, **settings):
    return learn_encoder([frame], EncoderConfig(**settings))[0]


def encoded(encoder, frame):
    return encoder.encode(frame).take(torch.arange(len(frame))).values


def type_of(name, values):
    return (
        learn(pd.DataFrame({name: values, "other": np.linspace(0, 1, len(values))})).columns[0].type
    )


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("price", ["1.5", " 2", "NA", "3e2"] * 10, "number"),
        ("flag", [True, False, None, True] * 10, "number"),
        ("zip", ["02134", "10001"] * 20, "category"),
        ("grade", pd.Categorical([1, 2] * 20), "category"),
        ("when", ["2024-02-01", "2024-03-05 10:00"] * 20, "date"),
        ("when", ["01/02/2024", "13/02/2024"] * 20, "date-dmy"),
        ("when", ["5 Mar 2024", "April 2, 2023"] * 20, "date"),
        ("when", pd.date_range("2020", periods=40, tz="Asia/Tokyo"), "date"),
        ("month", ["may", "jun"] * 20, "category"),
        ("PassengerId", np.arange(40) * 7, "id"),
        ("record", np.arange(1001, 1041), "id"),
        ("year", np.arange(1980, 2020), "number"),
        ("paid", np.arange(40) * 13, "number"),
        ("code", [f"a{n}x" for n in range(40)], "id"),
        ("review", [f"rather good, {n} stars" for n in range(40)], "text"),
        ("nothing", [None] * 40, "empty"),
    ],
)
def test_column_types_are_guessed(name, values, expected):
    assert type_of(name, values) == expected


def test_a_stray_word_does_not_turn_numbers_into_categories():
    with pytest.warns(lw.LayerwiseWarning, match="'age' holds numbers, but also 'unknown'"):
        assert type_of("age", [*map(str, range(20, 50)), "unknown"]) == "number"


def test_a_stray_leading_zero_does_not_turn_numbers_into_codes():
    assert type_of("weight", ["12.5", "13.7", "05", "14.1"] * 9) == "number"
    assert type_of("visits", ["3", "12", "05", "140"] * 9) == "number"
    assert type_of("zip", ["02134", "10001", "94110"] * 9) == "category"


@pytest.mark.parametrize(
    ("name", "step", "type"),
    [
        ("guide_price", 100, "number"),
        ("key", 1, "number"),
        ("NO", 1, "number"),
        ("index", 0.1, "number"),
        ("user_guid", 1, "group"),
    ],
)
def test_a_measurement_with_a_name_like_an_id_is_no_group(name, step, type):
    frame = pd.DataFrame({name: np.arange(60) % 12 * step, "x": np.sin(np.arange(60))})
    assert learn(frame).columns[0].type == type


def test_ambiguous_dates_name_the_type_that_settles_them():
    frame = pd.DataFrame({"when": ["01/02/2024", "03/04/2024"]})
    with pytest.raises(lw.InputError, match="'date-dmy' or 'date-mdy'"):
        learn(frame)
    encoder = learn(frame, types={"when": "date-dmy"})
    assert torch.equal(
        encoded(encoder, frame),
        encoded(encoder, pd.DataFrame({"when": ["2024-02-01", "2024-04-03"]})),
    )


def test_columns_are_found_by_name(customers):
    X = customers.drop(columns="churn")
    encoder = learn(X)
    shuffled = (
        customers.iloc[:, ::-1]
        .assign(extra=1)
        .drop(columns="customer_id")
        .rename(columns={"spend": " Spend"})
    )
    assert torch.equal(encoded(encoder, shuffled), encoded(encoder, X))
    assert torch.equal(encoded(encoder, X.astype(str)), encoded(encoder, X))
    with pytest.raises(lw.InputError, match="lacks the column 'plan'"):
        encoder.encode(X.drop(columns="plan"))


def test_numbered_columns_are_found_by_their_numbers():
    frame = pd.DataFrame({0: [1.0, 2, 4], 1: pd.to_timedelta([5, 1, 2], "h")})
    assert torch.equal(encoded(learn(frame), frame[[1, 0]]), encoded(learn(frame), frame))
    assert learn(frame).spec.shape == (2,)


def test_blanks_and_new_categories_at_predict_come_from_training_alone():
    encoder = learn(pd.DataFrame({"x": [1.0, 2, 6], "c": ["a", "b", "a"]}))
    new = pd.DataFrame({"x": [None, 3, 100], "c": ["z", "y", None]})
    assert encoded(encoder, new)[:2].tolist() == [[0, 0, 0]] * 2
    assert encoder.encode(new).take(torch.arange(1)).blanks.all()


def test_being_blank_can_predict_the_label():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.arange(200) % 3 == 0
    x[y & (x[:, 1] > -1), 0] = np.nan
    assert lw.Classifier(random_state=0).fit(x, y).score(x, y) > 0.9


@pytest.mark.parametrize(
    ("cell", "message"),
    [("lots", "'spend' holds 'lots' in row 3"), (np.inf, "'spend' holds infinity in row 3")],
)
def test_a_bad_cell_at_predict_is_named(customers, cell, message):
    broken = customers.astype({"spend": object})
    broken.loc[3, "spend"] = cell
    with pytest.raises(lw.InputError, match=message):
        learn(customers).encode(broken)


def test_scaling_survives_wild_values_and_inverts():
    X = np.random.default_rng(0).normal(size=(500, 3)) * [1e-9, 1, 0] + [0, 1.7e9, 5]
    X[0, 0] = 1.0
    encoder = learn(X)
    values = encoded(encoder, X).numpy()
    np.testing.assert_allclose(values[1:].std(0), [1, 1, 0], atol=0.1)
    assert values.max() < 30
    np.testing.assert_allclose(encoder.decode(values), X, rtol=1e-4, atol=1e-14)


def test_unlabelled_rows_may_have_their_columns_in_another_order(customers):
    both = learn_encoder([customers[:80], customers[80:].iloc[:, ::-1]], EncoderConfig())[0]
    assert torch.equal(encoded(both, customers), encoded(learn(customers), customers))


def test_a_warning_points_at_the_users_line():
    with pytest.warns(lw.LayerwiseWarning, match="spelled alike") as caught:
        lw.Classifier("linear", epochs=1).fit(np.eye(8), ["a", "A"] * 4)
    assert caught[0].filename == __file__
