"""Writes a model of the Llama family as ONNX, from its configuration and weights as Hugging Face keeps them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it teaches NumPy the weights' bfloat16)
import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file


class Llama:
    """Each method adds nodes, and gives the name of their result."""

    def __init__(self, config: Mapping[str, Any], weights: Path) -> None:
        self.config = config
        self.weights = load_file(weights)
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        self.graph = onnx.GraphProto(name="llama")
        shape = ["batch", "count"]
        self.graph.input.append(helper.make_tensor_value_info("input_ids", TensorProto.INT64, shape))
        self.graph.input.append(helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]))
        logits: list[str | int] = ["batch", "count", config["vocab_size"]]
        self.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, logits))

    def constant(self, value: ArrayLike) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, name: str) -> str:
        return self.constant(self.weights[f"model.{name}.weight"].astype(np.float32))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def linear(self, x: str, name: str) -> str:
        return self.node("MatMul", x, self.node("Transpose", self.weight(name)))

    def norm(self, x: str, name: str) -> str:
        return self.node("RMSNormalization", x, self.weight(name), epsilon=self.config["rms_norm_eps"])

    def positions(self) -> list[str]:
        """What GroupQueryAttention takes after the cache: each sample's last position, the length and the rotations."""
        lengths = self.node("ReduceSum", "attention_mask", self.constant([1]), keepdims=0)
        last = self.node("Sub", lengths, self.constant(1))
        total = self.node("Gather", self.node("Shape", "attention_mask"), self.constant(1))
        frequencies = float(self.config["rope_theta"]) ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(self.config["max_position_embeddings"]), frequencies)
        counts = [self.node("Cast", each, to=TensorProto.INT32) for each in (last, total)]
        return counts + [self.constant(table.astype(np.float32)) for table in (np.cos(angles), np.sin(angles))]

    def attention(self, x: str, layer: int, positions: list[str]) -> str:
        prefix = f"layers.{layer}.self_attn"
        shared_heads = self.config["num_key_value_heads"]
        pasts = [f"past_key_values.{layer}.{side}" for side in ("key", "value")]
        presents = [f"present.{layer}.{side}" for side in ("key", "value")]
        for ports, names, length in [(self.graph.input, pasts, "past"), (self.graph.output, presents, "total")]:
            shape = ["batch", shared_heads, length, self.head_size]
            ports.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names)
        operands = [self.linear(x, f"{prefix}.{name}_proj") for name in "qkv"]
        settings = {"num_heads": self.config["num_attention_heads"], "kv_num_heads": shared_heads, "do_rotary": 1}
        attended = self.node("GroupQueryAttention", *operands, *pasts, *positions, domain="com.microsoft", **settings)
        self.graph.node[-1].output.extend(presents)
        return self.linear(attended, f"{prefix}.o_proj")

    def feed_forward(self, x: str, layer: int) -> str:
        gate = self.linear(x, f"layers.{layer}.mlp.gate_proj")
        swish = self.node("Mul", gate, self.node("Sigmoid", gate))
        gated = self.node("Mul", swish, self.linear(x, f"layers.{layer}.mlp.up_proj"))
        return self.linear(gated, f"layers.{layer}.mlp.down_proj")

    def model(self) -> onnx.ModelProto:
        """Its output layer is the embedding."""
        embedding = self.weight("embed_tokens")
        positions = self.positions()
        x = self.node("Gather", embedding, "input_ids")
        for layer in range(self.config["num_hidden_layers"]):
            normed = self.norm(x, f"layers.{layer}.input_layernorm")
            x = self.node("Add", x, self.attention(normed, layer, positions))
            normed = self.norm(x, f"layers.{layer}.post_attention_layernorm")
            x = self.node("Add", x, self.feed_forward(normed, layer))
        self.node("MatMul", self.norm(x, "norm"), self.node("Transpose", embedding))
        self.graph.node[-1].output[0] = "logits"
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=11)
