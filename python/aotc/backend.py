"""The interface of `onnx.backend`, which ONNX's own test runner and converters' tests use. It needs `onnx`.

import aotc.backend

scores = aotc.backend.prepare(onnx.load("resnet.onnx")).run([image])[0]
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from aotc._errors import Error
from aotc.onnxruntime import InferenceSession

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._results = base.namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a dict, a list in the graph's order, or the only input. The results go by position or by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self._session.get_inputs()]
            if len(values) != len(names):
                raise Error(f"the model takes the inputs {names}, but got {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        return self._results(*self._session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model compiles. Its library stays in the cache for `prepare`."""
        try:
            cls.prepare(model, device)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise Error(f"aotc runs on the CPU, and has no device {device!r}")
        return BackendRep(InferenceSession(model.SerializeToString()))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain, and the newest by default."""
        names = [name for name in node.input if name]
        values = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        graph = helper.make_graph([node], "node", [], [onnx.ValueInfoProto(name=name) for name in node.output if name])
        feed = {}
        for name, value in values.items():
            array = np.asarray(value)
            # These may be axes or a shape, which decide a rank and so must be known at compile time.
            if array.dtype == np.int64 and array.ndim <= 1:
                graph.initializer.append(numpy_helper.from_array(array, name))
            else:
                element = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
                feed[name] = array
        newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", newest.get(node.domain, 1)))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device).run(feed)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
