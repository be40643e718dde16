"""The installed package, as a user calls it. scripts/examples.sh builds the wheel and runs these."""

import subprocess
import sys
import tempfile
import threading
import tracemalloc
import unittest
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.parser

import aotc

NOISE = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
NEGATE = "g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {graph}')


class Package(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.library = self.folder / "libmodel.so"

    def load(self, graph: str) -> aotc.Model:
        return self.enterContext(aotc.load(aotc.compile(parse(graph), self.library), threads=1))

    def test_takes_any_memory_layout(self) -> None:
        model = self.load(NEGATE)
        misaligned = np.frombuffer(b"\0" + NOISE.tobytes(), np.float32, offset=1).reshape(5, 3)
        for x in NOISE, NOISE[::-2], np.asfortranarray(NOISE), NOISE.astype(">f4"), NOISE[:0], misaligned:
            np.testing.assert_array_equal(model.run({"x": x})["y"], -x)

    def test_results_outlive_the_next_run_and_the_model(self) -> None:
        with self.load(NEGATE) as model:
            first = model.run({"x": NOISE})["y"]
            model.run({"x": 2 * NOISE})
        np.testing.assert_array_equal(first, -NOISE)
        self.assertRaisesRegex(aotc.Error, "closed", model.run, {"x": NOISE})

    def test_scalars_and_narrow_floats(self) -> None:
        model = self.load("g (int64 x) => (bfloat16 y, bool z) { y = Cast<to = 16>(x)  z = Cast<to = 9>(x) }")
        y, z = model.run({"x": np.int64(-3)}).values()
        self.assertEqual((y.dtype.name, y.shape, float(y), z.item()), ("bfloat16", (), -3.0, True))

    def test_types_of_under_a_byte(self) -> None:
        for dtype, values in (ml_dtypes.int4, [-8, 7, -1, 0, 3]), (ml_dtypes.uint4, [15, 1, 8, 0, 3]):
            name, code = np.dtype(dtype).name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            ports = f"({name}[n] x, float[5] f) => (float[n] y, {name}[5] z)"
            model = self.load(f"g {ports} {{ y = Cast<to = 1>(x)  z = Cast<to = {code}>(f) }}")
            for count in 5, 2, 0:
                y, z = model.run({"x": np.array(values[:count], dtype), "f": np.array(values, np.float32)}).values()
                self.assertEqual((y.tolist(), z.tolist(), z.dtype), (values[:count], values, dtype))

    def test_copies_no_contiguous_input(self) -> None:
        model, x = self.load("g (float[n] x) => (float[1] y) { y = ReduceMax(x) }"), np.ones(1 << 20, np.float32)
        tracemalloc.start()
        model.run({"x": x})
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        self.assertLess(peak, x.nbytes / 10)

    def test_releases_the_gil(self) -> None:
        model = self.load("g (float[800, 800] x) => (float[800, 800] y) { y = MatMul(x, x) }")
        # With no forced switch, this thread can go on only where the worker gives the GIL up.
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        inputs, has_seen = {"x": np.ones((800, 800), np.float32)}, threading.Event()
        runs: list[float] = []

        def work() -> None:
            while not has_seen.is_set() and len(runs) < 100:
                runs.append(model.run(inputs)["y"][0, 0])

        worker = threading.Thread(target=work)
        worker.start()
        has_seen.set()
        worker.join()
        self.assertLess(len(runs), 100)
        self.assertEqual(set(runs), {800})

    def test_raises_the_librarys_message(self) -> None:
        model = self.load("g (float[5, 3] x, int64[1] i) => (float[1, 3] y) { y = Gather(x, i) }")
        with self.assertRaisesRegex(aotc.RunError, r'"x" must be float32\[5, 3\].*float64\[5, 3\]'):
            model.run({"x": NOISE.astype(np.float64), "i": [0]})
        with self.assertRaises(aotc.RunError) as raised:
            model.run({"x": NOISE, "i": [5]})
        self.assertEqual(raised.exception.status, 2)
        self.assertRaisesRegex(aotc.RunError, "takes the inputs", model.run, {"x": NOISE})
        self.assertRaisesRegex(TypeError, "a dict with the keys", model.run, NOISE)
        np.testing.assert_array_equal(model.run({"x": NOISE, "i": [-1]})["y"], NOISE[-1:])

    def test_loads_the_new_code_after_compiling_again(self) -> None:
        old, new = self.load(NEGATE), self.load(NEGATE.replace("Neg", "Abs"))
        np.testing.assert_array_equal(old.run({"x": NOISE})["y"], -NOISE)
        np.testing.assert_array_equal(new.run({"x": NOISE})["y"], abs(NOISE))

    def test_compiles_a_file_with_options(self) -> None:
        onnx.save(parse(NEGATE), self.folder / "a model.onnx")
        aotc.compile(self.folder / "a model.onnx", self.library, dims={"n": 5}, prefix="negate")
        self.assertEqual(aotc.load(self.library, prefix="negate").inputs, (aotc.Port("x", NOISE.dtype, (5, 3)),))
        self.assertRaisesRegex(aotc.LoadError, "prefix 'model'", aotc.load, self.library)

    def test_refuses_what_it_cannot_compile_or_load(self) -> None:
        self.assertRaisesRegex(aotc.CompileError, "Sideways", self.load, NEGATE.replace("Neg", "Sideways"))
        self.assertRaisesRegex(aotc.LoadError, "No such file", aotc.load, self.library)
        self.library.write_bytes(aotc.compile(parse(NEGATE), self.library).read_bytes()[:3000])
        self.assertRaisesRegex(aotc.LoadError, "cut short", aotc.load, self.library)

    def test_the_command_reads_and_writes_what_numpy_does(self) -> None:
        onnx.save(parse(NEGATE), self.folder / "model.onnx")
        np.save(self.folder / "fortran.npy", np.asfortranarray(NOISE))
        np.savez(self.folder / "unnamed.npz", NOISE.astype(">f4"))
        np.savez_compressed(self.folder / "compressed.npz", x=NOISE)
        for name in "fortran.npy", "unnamed.npz", "compressed.npz":
            command = [sys.executable, "-m", "aotc", "run", "model.onnx", name, "-o", "y.npy", "-o", "all.npz"]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
            np.testing.assert_array_equal(np.load(self.folder / "y.npy"), -NOISE)
            with np.load(self.folder / "all.npz") as archive:
                np.testing.assert_array_equal(archive["y"], -NOISE)

    def test_the_command_keeps_the_names_in_an_npz(self) -> None:
        ports = '(float[1] arr_1, float[1] arr_0) => (float[1] "/head/../größe", float[1] "a b:0")'
        model = parse(f'g {ports} {{ "/head/../größe" = Sub(arr_1, arr_0)  "a b:0" = Neg(arr_0) }}')
        onnx.save(model, self.folder / "a model.onnx")
        np.savez(self.folder / "the inputs.npz", arr_0=np.ones(1, np.float32), arr_1=np.full(1, 5, np.float32))
        command = [sys.executable, "-m", "aotc", "run", "a model.onnx", "the inputs.npz", "-o", "all.npz"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        with np.load(self.folder / "all.npz") as archive:
            self.assertEqual(
                {name: array.item() for name, array in archive.items()}, {"/head/../größe": 4, "a b:0": -1}
            )
