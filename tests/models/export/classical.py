#!/usr/bin/env python3
"""Write the folders under classical/: exports of scikit-learn, XGBoost and LightGBM, with ONNX Runtime's outputs."""

import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import compose, ensemble, impute, neural_network, preprocessing, svm
from sklearn.pipeline import make_pipeline

FOLDER = Path(__file__).resolve().parents[1] / "classical"
MEASURED, CATEGORY = [0, 1, 2, 3], 4
LABELS = ["cat", "dog", "émeu"]
RANDOM = np.random.default_rng(0)


def samples(rows: int, missing: float = 0) -> NDArray[np.float32]:
    x = RANDOM.normal(size=(rows, 5)).astype(np.float32)
    x[:, MEASURED] = np.where(RANDOM.random((rows, 4)) < missing, np.nan, x[:, MEASURED])
    x[:, CATEGORY] = RANDOM.integers(0, 9, rows)
    return x


def target(x: NDArray[np.float32]) -> NDArray[np.float64]:
    known = np.nan_to_num(x, nan=1).astype(np.float64)
    return known[:, 0] * known[:, 1] + known[:, 2] + (known[:, CATEGORY] % 3 == 1)


def classes(x: NDArray[np.float32]) -> NDArray[np.intp]:
    return np.digitize(target(x), [0, 1])


def as_numbers(output: Any) -> NDArray[Any]:
    """What aotc gives in place of maps and strings."""
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output], np.float32)
    return np.array([LABELS.index(label) for label in output]) if output.dtype == object else np.asarray(output)


def save(name: str, model: onnx.ModelProto, missing: float = 0) -> None:
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for number, rows in enumerate([1, 70]):
        folder = FOLDER / name / f"test_data_set_{number}"
        folder.mkdir(parents=True, exist_ok=True)
        x = samples(rows, missing)
        onnx.save_tensor(onnx.numpy_helper.from_array(x), folder / "input_0.pb")
        for position, output in enumerate(session.run(None, {"X": x})):
            onnx.save_tensor(onnx.numpy_helper.from_array(as_numbers(output)), folder / f"output_{position}.pb")
    onnx.save(model, FOLDER / name / "model.onnx")


def main() -> None:
    whole = samples(200)
    holey = samples(200, missing=0.15)
    types = [("X", FloatTensorType([None, 5]))]

    encoder = compose.make_column_transformer(
        (impute.SimpleImputer(), MEASURED), (preprocessing.OneHotEncoder(), [CATEGORY])
    )
    forest = make_pipeline(encoder, ensemble.RandomForestClassifier(7, random_state=0))
    save("encoded_forest", to_onnx(forest.fit(holey, np.take(LABELS, classes(holey))), holey[:1]), missing=0.15)

    machine = make_pipeline(preprocessing.StandardScaler(), svm.SVC(probability=True, random_state=0))
    save("scaled_svm", to_onnx(machine.fit(whole, 5 * classes(whole) - 3), whole[:1]))

    network = make_pipeline(preprocessing.Normalizer(), neural_network.MLPClassifier([9], random_state=0))
    save("string_mlp", to_onnx(network.fit(whole, np.take(LABELS, classes(whole))), whole[:1]))

    boosted = xgboost.XGBClassifier(n_estimators=6).fit(holey, classes(holey))
    save("xgboost_missing", onnxmltools.convert_xgboost(boosted, initial_types=types), missing=0.15)

    light = lightgbm.LGBMClassifier(n_estimators=9, min_child_samples=3, min_data_per_group=2, cat_smooth=1, verbose=-1)
    light.fit(holey, np.minimum(classes(holey), 1), categorical_feature=[CATEGORY])
    save("lightgbm_categories", onnxmltools.convert_lightgbm(light, initial_types=types), missing=0.15)


if __name__ == "__main__":
    main()
