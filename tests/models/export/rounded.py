"""Quantized and float16 networks.

Goldens come from onnxruntime with graph optimisations off. Correct engines round differently, so each
model has its own tolerance; the build prints how much of it they use and how far wrong ones exceed it.
"""

import json
import logging
import shutil
import tempfile
from pathlib import Path

import fixture
import numpy as np
import onnx
import onnxruntime as ort
import torch
from fixture import builder
from onnx import numpy_helper, version_converter
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from standard import BERT_AXES, BERT_NAMES, bert_inputs, conv, images, make_bert, prepare
from torch import nn

ZERO_POINT_READERS = ("DequantizeLinear", "MatMulInteger")


class SmallCnn(nn.Module):
    def __init__(self):
        super().__init__()
        relu, relu6, plain = nn.ReLU, nn.ReLU6, nn.Identity
        self.stem = nn.Sequential(conv(3, 16, 3, 2, relu), nn.MaxPool2d(3, 2, 1))
        self.basic = nn.Sequential(conv(16, 16, 3, 1, relu), conv(16, 16, 3, 1, plain))
        self.shrink = conv(16, 24, 3, 2, plain)
        self.inverted = nn.Sequential(
            conv(24, 72, 1, 1, relu6), conv(72, 72, 3, 1, relu6, 72), conv(72, 24, 1, 1, plain)
        )
        self.wide, self.head = conv(24, 40, 3, 1, relu), nn.Linear(64, 21)

    def forward(self, x):
        x = self.stem(x)
        x = self.shrink(torch.relu(x + self.basic(x)))
        x = x + self.inverted(x)
        return self.head(nn.functional.adaptive_avg_pool2d(torch.cat([x, self.wide(x)], 1), 1).flatten(1))


def feeds_for(model, input_sets):
    names = [value.name for value in model.graph.input]
    return [{name: t.numpy() for name, t in zip(names, fixture.as_tuple(inputs), strict=True)} for inputs in input_sets]


def through_files(model, convert):
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(model, source)
        convert(source, target)
        return onnx.load(target)


def run(model, feeds):
    session = fixture.reference(model.SerializeToString())
    return [session.run(None, feed) for feed in feeds]


def used(results, goldens, tolerance):
    """The worst error as a fraction of the tolerance."""
    worst = 0.0
    for outputs, expected in zip(results, goldens, strict=True):
        for got, want in zip(outputs, expected, strict=True):
            got, want = got.astype(np.float64), want.astype(np.float64)
            allowed = tolerance["rtol"] * abs(want) + tolerance["atol"] + tolerance["scaled"] * abs(want).max()
            worst = max(worst, (abs(got - want) / allowed).max())
    return worst


def jittered(model, seed):
    """Every float32 constant moved by 1e-7 to 1e-5: another engine, breaking near ties its own way."""
    model, rng = onnx.load_from_string(model.SerializeToString()), np.random.default_rng(seed)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor)
            moved = np.asarray(array * (1 + 10.0 ** (seed % 3 - 7) * rng.standard_normal(array.shape)), np.float32)
            tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    return model


def wrong_zero_points(model, ignore):
    """One model per node that reads a nonzero activation zero point, with it ignored or off by one."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for index, node in enumerate(model.graph.node):
        if node.op_type not in ZERO_POINT_READERS or node.input[0] in constants:
            continue
        point = constants.get(node.input[2])
        if ignore and point == 0:
            continue
        wrong = onnx.load_from_string(model.SerializeToString())
        reader = wrong.graph.node[index]
        if point is not None:
            value = np.zeros_like(point) if ignore else point + point.dtype.type(1)
            wrong.graph.initializer.append(numpy_helper.from_array(np.asarray(value), "wrong"))
        else:
            wrong.graph.initializer.append(numpy_helper.from_array(np.array(not ignore, np.uint8), "by"))
            change = onnx.helper.make_node("Mul" if ignore else "Add", [reader.input[2], "by"], ["wrong"])
            wrong.graph.node.insert(index, change)
        reader.input[2] = "wrong"
        yield wrong


def save_rounded(name, model, feeds, tolerance, others=None):
    fixture.strip(model)
    onnx.checker.check_model(model, full_check=True)
    assert not any(node.domain for node in model.graph.node)
    data, goldens = fixture.no_paths(model), run(model, feeds)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    optimised = ort.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    evaluator = ReferenceEvaluator(version_converter.convert_version(model, 21))  # it lacks the older DequantizeLinear
    engines = {
        "onnxruntime optimised": [optimised.run(None, feed) for feed in feeds],
        "onnx.reference": [evaluator.run(None, feed) for feed in feeds],
        **(others or {}),
    }
    right = {engine: used(results, goldens, tolerance) for engine, results in engines.items()}
    right["1000 jittered"] = max(used(run(jittered(model, k), feeds), goldens, tolerance) for k in range(1000))
    print("  tolerance used:", ", ".join(f"{engine} {share:.2f}" for engine, share in right.items()))
    wrong = {}
    for ignore in (True, False):
        wrong[ignore] = sorted(used(run(m, feeds), goldens, tolerance) for m in wrong_zero_points(model, ignore))
        print("  zero point", "ignored:" if ignore else "off by one:", *(f"{share:.1f}" for share in wrong[ignore]))
    assert max(right.values()) < 0.85
    # A shift of the embeddings or of the keys cancels exactly, in LayerNormalization or Softmax.
    assert all(share > 1 or share < 0.01 for share in wrong[True])
    folder = fixture.MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    for index, (feed, outputs) in enumerate(zip(feeds, goldens)):
        named = {value.name: array for value, array in zip(model.graph.output, outputs)}
        fixture.write_data_set(folder / f"test_data_set_{index}", feed, named)
    (folder / "model.onnx").write_bytes(data)
    (folder / "tolerance.json").write_text(json.dumps(tolerance) + "\n")
    print(f"{name}: {len(model.graph.node)} nodes, {fixture.describe(goldens[0])}")


@builder
def cnn_qdq(name):
    sets = images(*[(1, 3, 160, 160)] * 18)
    model = fixture.export(prepare(SmallCnn(), torch.cat(sets)), sets[0], 13)
    samples = iter(feeds_for(model, sets[2:]))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(samples, None)

    model = through_files(model, lambda a, b: quantization.quantize_static(a, b, Reader(), per_channel=True))
    (step,) = (float(numpy_helper.to_array(t)) for t in model.graph.initializer if t.name == "output_scale")
    tolerance = {"rtol": 0, "atol": float(f"{2.5 * step:.3g}"), "scaled": 0}  # two steps of the output, not three
    save_rounded(name, model, feeds_for(model, sets[:2]), tolerance)


@builder
def bert_int8(name):
    sets = [bert_inputs(500, lengths) for lengths in ([12, 5], [7], [19])]
    net = prepare(make_bert(500, 64, 2, 4, 64, "eager"), *sets[2])
    model = through_files(fixture.export(net, sets[0], 17, BERT_AXES, **BERT_NAMES), quantization.quantize_dynamic)
    save_rounded(name, model, feeds_for(model, sets), {"rtol": 0, "atol": 0.1, "scaled": 0})


@builder
def cnn_fp16(name):
    (x,) = images((2, 3, 64, 64))
    net = prepare(SmallCnn(), x).half()
    model = fixture.export(net, x.half(), 17)
    others = {
        "torch float16": [fixture.eager(net, [x.half()])],
        "torch float32": [fixture.eager(net.float(), [x.half().float()])],
    }
    save_rounded(name, model, feeds_for(model, [x.half()]), {"rtol": 2e-3, "atol": 0, "scaled": 3e-3}, others)
