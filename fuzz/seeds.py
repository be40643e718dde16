"""Writes the models that fuzzing starts from: the onnx package's node tests, and aotc's own small ones."""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

MOST_BYTES = 4096
MODELS = Path(__file__).parent.parent / "tests/models"


def node_tests() -> Iterator[tuple[str, onnx.ModelProto]]:
    """Each test as it is, and with constants for all inputs but the first, as exporters write it."""
    for case in load_model_tests(kind="node"):
        if case.model is None or not case.data_sets:
            continue
        yield case.name, case.model
        folded = onnx.ModelProto()
        folded.CopyFrom(case.model)
        for declared, value in zip(case.model.graph.input[1:], case.data_sets[0][0][1:], strict=False):
            if isinstance(value, np.ndarray | np.generic):
                folded.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
                folded.graph.input.remove(declared)
        if folded != case.model:
            yield f"{case.name}_folded", folded


def own_models() -> Iterator[tuple[str, onnx.ModelProto]]:
    for path in sorted(MODELS.rglob("model.onnx")):
        model = onnx.load(path, load_external_data=False)
        # The importer never reads these, and they are most of a small file.
        del model.graph.value_info[:]
        for node in model.graph.node:
            for field in ("name", "doc_string", "metadata_props"):
                node.ClearField(field)
        yield path.parent.name, model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    # The node tests compute their expected outputs as they load, some with overflows on purpose.
    warnings.simplefilter("ignore")
    for name, model in (*node_tests(), *own_models()):
        if model.ByteSize() <= MOST_BYTES:
            onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
