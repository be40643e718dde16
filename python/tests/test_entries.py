"""Several models in one library, and the state that they share."""

import pickle
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from support import NEGATE, NOISE, InFolder, parse

import aotc

WIDTH = 24
ENCODER = "g (float[b, s, 24] source) => (float[b, s, 24] encoded) { mixed = MatMul(source, w)  encoded = Tanh(mixed) }"
# Attention over the tokens so far and over the source.
ATTEND = """
    own_t = Transpose<perm = [0, 2, 1]>(new_keys)  own_scores = MatMul(x, own_t)  own_shares = Softmax(own_scores)
    own = MatMul(own_shares, new_values)
    far_t = Transpose<perm = [0, 2, 1]>({0}_source_keys)  far_scores = MatMul(x, far_t)
    far_shares = Softmax(far_scores)  far = MatMul(far_shares, {0}_source_values)
    y = Add(own, far)"""
FIRST = f"""g (float[b, n, 24] x, float[b, s, 24] memory) => (float[b, n, 24] y, float[b, n, 24] new_keys,
    float[b, n, 24] new_values, float[b, s, 24] new_source_keys, float[b, s, 24] new_source_values) {{
    new_keys = MatMul(x, w)  new_values = Neg(x)  new_source_keys = MatMul(memory, w)  new_source_values = Sin(memory)
    {ATTEND.format("new")}
}}"""
STEP = f"""g (float[b, n, 24] x, float[b, t, 24] old_keys, float[b, t, 24] old_values, float[b, s, 24] old_source_keys,
    float[b, s, 24] old_source_values) => (float[b, n, 24] y, float[b, ?, 24] new_keys, float[b, ?, 24] new_values) {{
    keys = MatMul(x, w)  new_keys = Concat<axis = 1>(old_keys, keys)
    values = Neg(x)  new_values = Concat<axis = 1>(old_values, values)
    {ATTEND.format("old")}
}}"""
# It only reads a cache that other entries write.
PEEK = "g (float[b, t, 24] old_keys) => (float[b, t, 24] y) { y = Neg(old_keys) }"
STATE = {"memory": "encoded", "old_*": "new_*"}
SUM = "g (float[2] x, float[2] total) => (float[2] y, float[2] next) { next = Add(x, total)  y = Neg(next) }"
LOG = "g (float[n] x, float[t] log) => (float[n] y, float[?] longer) { longer = Concat<axis = 0>(log, x)  y = Neg(x) }"


def with_weight(graph: str) -> onnx.ModelProto:
    model = parse(graph)
    weight = np.random.default_rng(1).normal(0, 0.2, (WIDTH, WIDTH)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


class Stateless:
    """The same entries, with the state carried by hand."""

    def __init__(self, models: dict[str, onnx.ModelProto]) -> None:
        self.evaluators = {name: ReferenceEvaluator(model) for name, model in models.items()}
        self.state: dict[str, Any] = {}

    def run(self, inputs: dict[str, Any], entry: str) -> dict[str, Any]:
        evaluator = self.evaluators[entry]
        given = {name: (self.state | inputs)[name] for name in evaluator.input_names}
        outputs = dict(zip(evaluator.output_names, evaluator.run(None, given), strict=True))
        for name in outputs.keys() - {"y"}:
            self.state["memory" if name == "encoded" else name.replace("new", "old")] = outputs.pop(name)
        return outputs


class Entries(InFolder):
    def load(self, models: dict[str, Any], **flags: Any) -> aotc.Model:
        return self.enterContext(aotc.load(aotc.compile(models, self.folder / "libmodel.so", **flags), threads=2))

    def test_each_is_called_by_its_name(self) -> None:
        model = self.load({"negate": self.save(NEGATE), "magnitude": parse(NEGATE.replace("Neg", "Abs"))})
        self.assertEqual(list(model.entries), ["negate", "magnitude"])
        self.assertEqual(model.entries["magnitude"].inputs[0].shape, ("n", 3))
        np.testing.assert_array_equal(model.run({"x": NOISE}, entry="negate")["y"], -NOISE)
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(model)).run({"x": NOISE}, entry="magnitude")["y"], abs(NOISE)
        )
        for entry in None, "other":
            with self.assertRaisesRegex(aotc.RunError, "one of the model's entries"):
                model.run({"x": NOISE}, entry=entry)

    def test_random_calls_agree_with_state_that_is_carried_by_hand(self) -> None:
        graphs = {"encoder": ENCODER, "peek": PEEK, "first": FIRST, "step": STEP}
        models = {name: with_weight(graph) for name, graph in graphs.items()}
        model = self.load(models, state=STATE)
        random = np.random.default_rng(0)

        def run(entry: str, **shapes: tuple[Any, Any]) -> None:
            inputs = {name: random.normal(size=(*shape, WIDTH)).astype(np.float32) for name, shape in shapes.items()}
            actual, expected = model.run(inputs, entry=entry), reference.run(inputs, entry)
            self.assertEqual(actual.keys(), expected.keys())
            for name in expected:
                np.testing.assert_allclose(actual[name], expected[name], rtol=1e-3, atol=1e-4)

        def select() -> None:
            items = random.integers(len(reference.state["memory"]), size=random.integers(1, 5))
            model.select_state(items)
            reference.state = {name: value[items] for name, value in reference.state.items()}

        for _ in range(8):
            model.reset()
            reference = Stateless(models)
            run("encoder", source=(random.integers(1, 3), random.integers(1, 150)))
            select()
            run("first", x=(len(reference.state["memory"]), random.integers(1, 150)))
            for action in random.integers(8, size=30):
                batch, rows, _ = reference.state["old_keys"].shape
                if action == 0:
                    run("first", x=(batch, random.integers(1, 80)))
                elif action == 1:
                    kept = random.integers(1, rows + 1)
                    model.truncate_state(kept)
                    reference.state |= {name: reference.state[name][:, :kept] for name in ("old_keys", "old_values")}
                elif action == 2:
                    with self.assertRaisesRegex(aotc.RunError, "axis 0"):
                        run(random.choice(["first", "step"]), x=(batch + 1, 1))
                elif action == 3:
                    model.set_state(model.get_state())
                    run("peek")
                elif action == 4:
                    run("step", x=(batch, random.integers(1, 40)))
                else:
                    select()
            for name, value in model.get_state().items():
                np.testing.assert_allclose(value, reference.state[name], rtol=1e-3, atol=1e-4)

    def test_forked_items_read_one_copy_until_they_are_written(self) -> None:
        keep = parse("g (float[b, s, 24] x) => (float[b, s, 24] kept) { kept = Neg(x) }")
        use = parse("g (float[b, 1, s] x, float[b, s, 24] values) => (float[b, 1, 24] y) { y = MatMul(x, values) }")
        model = self.load({"keep": keep, "use": use}, state={"values": "kept"})
        distinct = np.random.default_rng(0).integers(-9, 9, (2, 100_000, WIDTH)).astype(np.float32)
        x = np.sign(distinct[:, None, :, 0])
        writers: list[Any] = [
            lambda: model.run({"x": -distinct}, entry="keep"),
            lambda: model.set_state({"values": distinct}),
        ]
        for write in writers * 2:
            write()
            values = distinct
            for items in [0, 1], [1, 0], [1, 1], [1, 0]:
                np.testing.assert_array_equal(model.run({"x": x}, entry="use")["y"], x @ values)
                # Copies would take two terabytes.
                model.select_state([0, 1] * 100_000)
                model.select_state(items)
                values = values[items]

    def test_inputs_of_one_name_are_one_state_unless_the_flag_names_their_entries(self) -> None:
        x = {"x": np.array([1, -2], np.float32)}
        for state, calls in [({"total": "next"}, 3), ({"a:total": "a:next", "b:total": "b:next"}, 1)]:
            model = self.load({"a": parse(SUM), "b": parse(SUM)}, state=state)
            self.assertEqual([port.name for port in model.state], list(state))
            model.run(x, entry="a")
            model.run(x, entry="a")
            np.testing.assert_array_equal(model.run(x, entry="b")["y"], -calls * x["x"])

    def test_a_state_that_entries_pass_back_and_forth_cannot_be_truncated(self) -> None:
        models = {"log": parse(LOG), "a": parse(SUM), "b": parse(SUM)}
        model = self.load(models, state={"log": "longer", "a:total": "b:next", "b:total": "a:next"})
        model.run({"x": NOISE[0]}, entry="log")
        with self.assertRaisesRegex(aotc.RunError, "a:total.* cannot go back"):
            model.truncate_state(1)

    def test_items_that_are_the_columns_of_a_product_are_not_mixed_up(self) -> None:
        keep = "g (float[b, 3] x) => (float[b, 3] kept) { kept = Neg(x) }"
        score = "g (float[n, 3] x, float[b, 3] rows) => (float[n, b] y) { y = Gemm<transB = 1>(x, rows) }"
        model = self.load({"keep": parse(keep), "score": parse(score)}, state={"rows": "kept"})
        model.run({"x": NOISE}, entry="keep")
        model.select_state([1, 0, 1])
        scores = model.run({"x": NOISE[:2]}, entry="score")["y"]
        np.testing.assert_allclose(scores, -NOISE[:2] @ NOISE[[1, 0, 1]].T, atol=1e-6)

    def test_a_cache_that_one_entry_cannot_read_in_pages_is_plain_for_all(self) -> None:
        count = """g (float[t] log) => (float[?] y, float[?] longer) <int64 axis = {0}> {
            longer = Concat<axis = 0>(log, log)  y = CumSum(log, axis)
        }"""
        model = self.load({"log": parse(LOG), "double": parse(count)}, state={"log": "longer"})
        model.run({"x": NOISE[0]}, entry="log")
        np.testing.assert_allclose(model.run({}, entry="double")["y"], np.cumsum(NOISE[0]), rtol=1e-6)
        model.run({"x": NOISE[1]}, entry="log")
        np.testing.assert_array_equal(model.get_state()["log"], np.concatenate(NOISE[[0, 0, 1]]))
