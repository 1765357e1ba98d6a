"""The scikit-learn estimator."""

import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from pylenet.sklearn import LeNetClassifier


def quick(*arguments, **options):
    return LeNetClassifier(*arguments, **{"epochs": 3, "random_state": 0} | options)


@pytest.fixture(scope="module")
def small():
    return train_test_split(*load_digits(return_X_y=True), random_state=0)


@parametrize_with_checks([LeNetClassifier(epochs=20)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "scale",
    [
        lambda x: x,
        lambda x: x.astype(int),
        lambda x: x / 16,
        lambda x: x * 15.9,
        lambda x: (255 - x * 15).astype(np.uint8),
        lambda x: x / 8 - 1,
        lambda x: (x * 4000).astype(np.uint16),
    ],
    ids=["0-16", "0-16 int", "0-1", "0-255", "inverted uint8", "-1 to 1", "16 bits"],
)
def test_the_defaults_suit_any_scale(small, scale):
    x, x_test, y, y_test = small
    fitted = LeNetClassifier(random_state=0).fit(scale(x), y)
    assert fitted.model_.input_shape == (1, 8, 8)
    assert fitted.score(scale(x_test), y_test) > 0.96


def test_standardised_pixels_in_a_pipeline(sample):
    (x, y), (x_test, y_test) = sample
    rows = x_test.reshape(-1, 784)
    pipeline = make_pipeline(StandardScaler(), LeNetClassifier(random_state=0))
    pipeline.fit(x[:300].reshape(-1, 784), y[:300])
    answers = np.concatenate([pipeline.predict(part) for part in np.split(rows, 100)])
    assert (answers == y_test).mean() > 0.75


def test_a_table_gets_a_dense_network_that_takes_raw_values():
    x, x_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    fitted = LeNetClassifier(random_state=0).fit(x, y)
    assert fitted.model_.input_shape == (13,)
    assert fitted.score(x_test, y_test) > 0.95
    assert np.array_equal(fitted.model_.predict(x_test), fitted.predict(x_test))


def test_types_and_layouts_agree(digits):
    x, y = digits
    fitted = quick().fit(x, y)
    expected = fitted.model_.predict_proba(x)
    assert fitted.n_features_in_ == 784
    for same in (x, x.reshape(-1, 784), x[:, None], x[..., None], x.astype(float), x.tolist()):
        assert np.allclose(fitted.predict_proba(same), expected, atol=1e-5)
    floats = quick().fit(x.astype(float), y)
    assert np.array_equal(floats.predict_proba(x), floats.predict_proba(x.astype(float)))


def test_colour_images_either_way_round(digits):
    x, y = digits
    first = np.stack([x, x // 2, 255 - x], 1)[..., 4:24]
    expected = quick().fit(first, y).predict_proba(first)
    for images in (first, first.transpose(0, 2, 3, 1)):
        rows = images.reshape(len(x), -1)
        for fitted in (quick().fit(images, y), quick(images.shape[1:]).fit(rows, y)):
            assert fitted.model_.input_shape == (3, 28, 20)
            assert np.allclose(fitted.predict_proba(rows), expected, atol=1e-3)
    with pytest.raises(ValueError, match="is expected"):
        fitted.predict(first)


@pytest.mark.parametrize("names", [["no", "yes"], [-7, 1000], [False, True], [2.0, 5.0]], ids=str)
def test_data_frames_and_any_labels(small, names):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(small[0]).add_prefix("pixel")
    y = pandas.Series(np.array(names)[(small[2] == 0).astype(int)])
    fitted = quick().fit(table, y)
    assert fitted.classes_.tolist() == names
    assert fitted.score(table, y) > 0.97
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(table.iloc[:, ::-1])


def test_clone_pickle_and_a_second_fit(digits):
    x, y = digits
    fitted = quick().fit(x, y)
    expected = fitted.predict_proba(x)
    with pytest.raises(NotFittedError):
        clone(fitted).predict(x)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(x), expected)
    assert np.array_equal(fitted.fit(x, y).predict_proba(x), expected)


def test_a_parallel_grid_search_equals_a_serial_one(digits):
    grid = {"learning_rate": [1e-6, 0.006]}
    serial, parallel = (
        GridSearchCV(quick(epochs=10), grid, cv=2, n_jobs=n, error_score="raise").fit(*digits)
        for n in (1, 2)
    )
    assert parallel.best_params_ == {"learning_rate": 0.006}
    assert np.array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


def test_images_on_another_scale_are_refused(digits):
    x, y = digits
    with pytest.raises(ValueError, match="wrong scale"):
        quick().fit(x, y).predict(x / 255)
    with pytest.raises(ValueError, match="wrong scale"):
        quick().fit(x / 255, y).predict(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_shape": (20, 20)}, "does not fit"),
        ({"image_shape": (14, 56)}, "is expected"),
        ({"image_shape": 28}, "shape is"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 0}, "batch_size"),
        ({"activation": "gelu"}, "activation"),
    ],
)
def test_a_failed_fit_leaves_no_model(digits, options, message):
    fitted = quick(epochs=1).fit(*digits)
    with pytest.raises(ValueError, match=message):
        fitted.set_params(**options).fit(*digits)
    with pytest.raises(NotFittedError):
        fitted.predict(digits[0])
