"""Export a network, check it against ONNX Runtime and write it as a model folder.

Inputs and outputs are named "input" and "output", or "input_0", "input_1", ... when there are
several. Further keyword arguments go to torch.onnx.export.
"""

import re
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnx import numpy_helper

MODELS = Path(__file__).resolve().parents[1]
BUILDERS = {}


def builder(function):
    """Registers `function(name)`, which writes the model folder of its own name."""
    BUILDERS[function.__name__] = function
    return function


def reference(model):
    """ONNX Runtime on one thread, running the graph as it is written."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def write_data_set(folder, inputs, outputs):
    folder.mkdir(parents=True)
    for role, tensors in (("input", inputs), ("output", outputs)):
        for index, (name, array) in enumerate(tensors.items()):
            onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"{role}_{index}.pb")


def as_tuple(value):
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def eager(module, inputs):
    with torch.no_grad():
        return [t.contiguous().numpy() for t in as_tuple(module(*(t.clone() for t in inputs)))]


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs(inner)


def strip(message):
    """Clear doc_string and metadata_props at every depth."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                strip(item)


def export(module, inputs, opset, dynamic_axes=None, dynamo=False, input_names=None, output_names=None, **options):
    """The exporter's own graph, stripped. With dynamo, dynamic_axes names the inputs' free axes."""

    def names(stem, count):
        return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]

    module.eval()
    inputs = as_tuple(inputs)
    input_names = input_names or names("input", len(inputs))
    output_names = output_names or names("output", len(eager(module, inputs)))
    if dynamo:
        options = {"external_data": False, "verbose": False, **options}
        if dynamic_axes:
            options.setdefault("dynamic_shapes", tuple(dynamic_axes.get(name) for name in input_names))
    else:
        options["dynamic_axes"] = dynamic_axes
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        path = f"{folder}/model.onnx"
        torch.onnx.export(
            module,
            tuple(t.clone() for t in inputs),
            path,
            opset_version=opset,
            dynamo=dynamo,
            input_names=input_names,
            output_names=output_names,
            **options,
        )
        model = onnx.load(path)
    strip(model)
    return model


def error(actual, expected):
    """The worst error as a fraction of the golden tests' default tolerance; inf for any exact mismatch."""
    worst = 0.0
    for got, want in zip(actual, expected, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return np.inf
        if want.dtype.kind != "f":
            worst = worst if np.array_equal(got, want) else np.inf
        elif not (np.isfinite(got).all() and np.isfinite(want).all()):
            return np.inf
        elif want.size:
            got, want = got.astype(np.float64), want.astype(np.float64)
            allowed = 1e-3 * np.abs(want) + 1e-4 * np.abs(want).max() + 1e-300
            worst = max(worst, float((np.abs(got - want) / allowed).max()))
    return worst


def noisy(feed, seed, size=1e-5):
    rng = np.random.default_rng(seed)
    return {
        name: (x * (1 + size * rng.standard_normal(x.shape))).astype(x.dtype) if x.dtype.kind == "f" else x
        for name, x in feed.items()
    }


def describe(arrays):
    return " ".join(
        f"{list(a.shape)}~{np.sqrt(np.mean(a.astype(np.float64) ** 2)) if a.size else 0:.2g}" for a in arrays
    )


def no_paths(model):
    data = model.SerializeToString()
    assert not re.search(rb"site-packages|\.py\b.{1,3}line", data), "a source path leaked into the model"
    return data


def save(
    name,
    module,
    input_sets,
    opset,
    dynamic_axes=None,
    dynamo=False,
    trace=0,
    noise_runs=3,
    margin=10,
    limit=2.5e6,
    example=None,
    **options,
):
    """Write the folder `name`. input_sets: tensors or tuples of tensors; `example` or input_sets[trace] is traced.

    Raises, writing nothing, unless onnxruntime matches eager PyTorch `margin` times better than
    the tolerance on every set and stays within the tolerance under 1e-5 relative input noise.
    """
    input_sets = [as_tuple(inputs) for inputs in input_sets]
    model = export(module, input_sets[trace] if example is None else example, opset, dynamic_axes, dynamo, **options)
    onnx.checker.check_model(model, full_check=True)
    data = no_paths(model)
    session = reference(data)
    sets, size = [], len(data)
    for index, inputs in enumerate(input_sets):
        feed = {v.name: t.contiguous().numpy() for v, t in zip(model.graph.input, inputs, strict=True)}
        expected = eager(module, inputs)
        plain = error(session.run(None, feed), expected)
        shaken = max((error(session.run(None, noisy(feed, k)), expected) for k in range(noise_runs)), default=0)
        print(f"  set {index}: {describe(expected)} error {plain:.3f}, with noise {shaken:.3f}")
        assert plain <= 1 / margin, f"{name}: set {index} differs in onnxruntime"
        assert shaken <= 1, f"{name}: set {index} is unstable"
        sets.append((feed, {v.name: a for v, a in zip(model.graph.output, expected, strict=True)}))
        size += sum(a.nbytes for a in [*feed.values(), *expected])
    assert size < limit, f"{name}: {size} bytes"
    folder = MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    for index, (feed, outputs) in enumerate(sets):
        write_data_set(folder / f"test_data_set_{index}", feed, outputs)
    (folder / "model.onnx").write_bytes(data)
    print(f"{name}: {len(model.graph.node)} nodes, {size / 1e6:.2f} MB", flush=True)
    return model
