"""State that stays in the model."""

import contextlib
import platform
import runpy

import numpy as np
from support import ROOT, InFolder, parse

import aotc

RUNNING_SUM = """g (float[batch, 2] x, float[batch, 2] sum_in) => (float[batch, 2] y, float[batch, 2] sum_out) {
    sum_out = Add(x, sum_in)  y = Neg(sum_out)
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

    def test_a_library_of_the_first_release_has_none(self) -> None:
        model = self.enterContext(aotc.load(ROOT / f"tests/released/{platform.machine()}/libblur.so", prefix="blur"))
        model.reset()
        model.set_state({})
        self.assertEqual((model.state, model.get_state()), ((), {}))

    def test_the_manuals_example_runs(self) -> None:
        example = (ROOT / "docs/state.md").read_text().split("```python")[1].split("```")[0]
        (self.folder / "tests").symlink_to(ROOT / "tests")
        (self.folder / "example.py").write_text(example)
        with contextlib.chdir(self.folder):
            names = runpy.run_path("example.py")
        self.assertIn(names["second"], range(401))
