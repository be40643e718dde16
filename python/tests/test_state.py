"""State that stays in the model."""

import contextlib
import runpy
import subprocess

import numpy as np
from support import ROOT, InFolder, parse

import aotc
from aotc._compiler import executable

RUNNING_SUM = """g (float[batch, 2] x, float[batch, 2] sum_in) => (float[batch, 2] y, float[batch, 2] sum_out) {
    sum_out = Add(x, sum_in)  y = Neg(sum_out)
}"""
PORTS = "g (float[batch, n] x, bool keeps, float[batch, t] old) => (float[batch, t] y, float[batch, ?] next)"
PAGED = f"""{PORTS} <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] all = {{1000}}> {{
    y = Neg(old)  joined = Concat<axis = 1>(old, x)  end = Where(keeps, all, zero)  next = Slice(joined, zero, end, one)
}}"""
UNPAGED = PAGED.replace(
    "joined = Concat<axis = 1>(old, x)", "z = Neg(x)  yz = Concat<axis = 1>(y, z)  joined = Neg(yz)"
)
PAGED_IN_A_BRANCH = f"""{PORTS} <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
    y, next = If(keeps) <
        then_branch = t () => (float[?, ?] a, float[?, ?] more) {{ a = Neg(old)  more = Concat<axis = 1>(old, x) }},
        else_branch = e () => (float[?, ?] b, float[?, ?] none) {{ b = Neg(old)  none = Slice(x, zero, zero, one) }}>
}}"""
# `log` grows ahead of its batch, `sum` has the batch in the middle, and `calls` has none.
TIME_MAJOR = """g (float[n, b, 3] x, float[t, b, 3] log_in, float[2, b, 3] sum_in, float[1] calls_in)
    => (float[?, b, 3] y, float[?, b, 3] log_out, float[2, b, 3] sum_out, float[1] calls_out)
    <int64[1] zero = {0}, float[2, 1, 1] signs = {1, -2}, float one = {1}> {
    log_out = Concat<axis = 0>(log_in, x)  y = Neg(x)  calls_out = Add(calls_in, one)
    total = ReduceSum(x, zero)  both = Mul(total, signs)  sum_out = Add(sum_in, both)
}"""
# A cache, and a second state whose next value is filled in.
WITH_CACHE = """g (float[b, 2] x, bool first, float[b, t] log_in, float[b, 2] other_in)
    => (float[b, 2] y, float[b, ?] log_out, float[?, ?] other_out) <int64[1] zero = {0}> {
    log_out = Concat<axis = 1>(log_in, x)  y = Add(x, other_in)  %s
}"""
IF_FIRST = """other_out = If(first) <
    then_branch = t () => (float[?, ?] a) { a = %s },
    else_branch = e () => (float[?, ?] c) { c = Identity(other_in) }>"""
# A sort reads the cache.
RANKED = """g (float[b, n, 8] x, float[b, t, 8] log_in) => (float[b, 1, 8] y, float[b, ?, 8] log_out)
    <int64[1] one = {1}> {
    log_out = Concat<axis = 1>(log_in, x)  y, at = TopK<axis = 1>(log_out, one)
}"""
# The lookup fails after the state has been replaced.
REPLACED = """g (float[b, s, 64] x, bool first, int64[1] at, float[b, t, 64] other_in)
    => (float[b, 1, 64] y, float[b, ?, 64] other_out) {
    y, other_out = If(first) <
        then_branch = t () => (float[?, ?, ?] p, float[?, ?, ?] a) { a = Neg(x)  p = Gather<axis = 1>(a, at) },
        else_branch = e () => (float[?, ?, ?] q, float[?, ?, ?] c) {
            c = Identity(other_in)  q = Gather<axis = 1>(other_in, at)
        }>
}"""
STEP = np.array([[1, -2], [3, 5]], np.float32)


class State(InFolder):
    def test_is_carried_saved_restored_and_reset(self) -> None:
        library = aotc.compile(parse(RUNNING_SUM), self.folder / "libmodel.so", state={"*_in": "*_out"})
        model = self.enterContext(aotc.load(library, threads=1))
        self.assertEqual([port.name for port in model.inputs + model.outputs + model.state], ["x", "y", "sum_in"])
        model.run({"x": STEP})
        saved = model.get_state()
        np.testing.assert_array_equal(model.run({"x": STEP})["y"], -2 * STEP)
        np.testing.assert_array_equal(saved["sum_in"], STEP)

        with self.assertRaisesRegex(aotc.RunError, "sum_in"):
            model.set_state({"sum_in": STEP.astype(np.float64)})
        with self.assertRaisesRegex(aotc.RunError, "empty array"):
            model.run({"x": STEP}, out={"y": np.empty(0, np.float32)})
        np.testing.assert_array_equal(model.run({"x": STEP})["y"], -3 * STEP)

        other = self.enterContext(model.clone(threads=1))
        other.set_state(saved)
        np.testing.assert_array_equal(other.run({"x": STEP})["y"], -2 * STEP)
        model.reset()
        np.testing.assert_array_equal(model.run({"x": STEP[:1]})["y"], -STEP[:1])

    def test_can_become_empty(self) -> None:
        for graph, is_paged in (PAGED, True), (UNPAGED, False), (PAGED_IN_A_BRANCH, True):
            flags = ["--state", "old=next"]
            printed = subprocess.check_output([executable(), self.save(graph), *flags, "--emit", "graph"], text=True)
            self.assertEqual(" = extend " in printed, is_paged)
            library = aotc.compile(parse(graph), self.folder / "libmodel.so", state={"old": "next"})
            model = self.enterContext(aotc.load(library, threads=1))
            expected = STEP[:, :0]
            for step, keeps in enumerate([True, True, False, True, False, False, True]):
                x = STEP + step
                seen = model.run({"x": x, "keeps": keeps})["y"]
                np.testing.assert_array_equal(seen, -expected, strict=True)
                expected = np.concatenate([expected, x], axis=1) if keeps else STEP[:, :0]
                np.testing.assert_array_equal(model.get_state()["old"], expected, strict=True)

    def test_an_empty_output_that_cannot_be_the_next_input_leaves_it(self) -> None:
        # As in Whisper's merged decoder, the marker has a batch of 0.
        paged = PAGED_IN_A_BRANCH.replace("zero, zero, one", "zero, zero, zero")
        for graph in paged, paged.replace("(old, x)", "(x, old)"):
            library = aotc.compile(parse(graph), self.folder / "libmodel.so", state={"old": "next"})
            model = self.enterContext(aotc.load(library, threads=1))
            model.run({"x": STEP, "keeps": True})
            model.run({"x": 2 * STEP, "keeps": False})
            np.testing.assert_array_equal(model.get_state()["old"], STEP)

    def load(self, graph: str) -> aotc.Model:
        library = aotc.compile(parse(graph), self.folder / "libmodel.so", state={"*_in": "*_out"})
        return self.enterContext(aotc.load(library, threads=1))

    def test_selects_items_wherever_the_batch_lies(self) -> None:
        model = self.load(TIME_MAJOR)
        self.assertRaisesRegex(aotc.RunError, "has not started", model.select_state, [0])
        random = np.random.default_rng(0)
        batch = 2
        for step in range(60):
            model.run({"x": random.normal(size=(random.integers(1, 40), batch, 3)).astype(np.float32)})
            for _ in range(2):
                before = model.get_state()
                for wrong in [0, batch], [-1], [2**64]:
                    self.assertRaisesRegex(aotc.RunError, "item", model.select_state, wrong)
                items = random.integers(batch, size=random.integers(2, 6) if step % 5 == 0 else batch)
                model.select_state(items)
                batch = len(items)
                expected = {name: old if name == "calls_in" else old[:, items] for name, old in before.items()}
                np.testing.assert_equal(model.get_state(), expected)
        model.select_state([])
        self.assertEqual(model.get_state()["sum_in"].shape, (2, 0, 3))

    def test_forked_items_share_their_rows_and_add_their_own(self) -> None:
        model = self.load(RANKED)
        random = np.random.default_rng(0)
        log = random.normal(size=(2, 20_001, 8)).astype(np.float32)
        model.run({"x": log})
        for items in [0, 0, 1], [2, 1, 0], [1, 1, 1], [2, 0]:
            model.select_state(items)
            x = random.normal(0, 3, (len(items), 50, 8)).astype(np.float32)
            log = np.concatenate([log[items], x], axis=1)
            np.testing.assert_array_equal(model.run({"x": x})["y"], log.max(axis=1, keepdims=True))
        np.testing.assert_array_equal(model.get_state()["log_in"], log)

    def test_a_call_that_fails_keeps_items_of_another_size(self) -> None:
        model = self.load(REPLACED)
        random = np.random.default_rng(0)
        for length in 70, 20, 300, 299, 1, 90:
            x = random.normal(size=(3, length, 64)).astype(np.float32)
            model.run({"x": x, "first": True, "at": [0]})
            model.select_state([2, 2, 1])
            for other in 1, length // 2 + 1, 2 * length:
                failing = {"x": np.ones((3, other, 64), np.float32), "first": True, "at": [other]}
                self.assertRaises(aotc.RunError, model.run, failing)
                np.testing.assert_array_equal(model.get_state()["other_in"], -x[[2, 2, 1]])

    def test_truncates_only_where_every_state_can_go_back(self) -> None:
        for other, can_go_back in (
            ("other_out = Identity(other_in)", True),
            (IF_FIRST % "Neg(x)", True),
            (IF_FIRST % "Add(x, other_in)", False),
            ("other_out = Neg(x)", False),
            ("other_out = Neg(other_in)", False),
            ("at = Cast<to = 7>(other_in)  other_out = ScatterElements<axis = 1>(other_in, at, x)", False),
        ):
            with self.subTest(other):
                model = self.load(WITH_CACHE % other)
                for first in True, False:
                    model.run({"x": STEP / 8, "first": first})
                expected = model.get_state()
                if can_go_back:
                    self.assertRaisesRegex(aotc.RunError, "has 4 rows, so it cannot keep 5", model.truncate_state, 5)
                    self.assertRaisesRegex(aotc.RunError, "negative", model.truncate_state, -1)
                    model.truncate_state(3)
                    expected["log_in"] = expected["log_in"][:, :3]
                else:
                    self.assertRaisesRegex(aotc.RunError, '"other_in" cannot go back', model.truncate_state, 3)
                np.testing.assert_equal(model.get_state(), expected)

    def test_the_manuals_example_runs(self) -> None:
        example = (ROOT / "docs/state.md").read_text().split("```python")[1].split("```")[0]
        (self.folder / "tests").symlink_to(ROOT / "tests")
        (self.folder / "example.py").write_text(example)
        with contextlib.chdir(self.folder):
            names = runpy.run_path("example.py")
        self.assertIn(names["second"], range(401))
