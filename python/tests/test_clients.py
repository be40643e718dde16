"""Published packages that were written for ONNX Runtime give its results with aotc in its place.

Each runs in a process of its own, once on each engine. scripts/clients.sh installs what all three need.
"""

import importlib.util
import json
import os
import subprocess
import sys
import unittest
from typing import Any

import numpy as np
from support import ROOT, InFolder

SWITCH = "import sys, aotc.onnxruntime; sys.modules['onnxruntime'] = aotc.onnxruntime"

MAGIKA = """
import magika, pathlib
files = ["README.md", "Cargo.toml", "src/pipeline.rs", "examples/c/main.c", "docs/performance.svg", "scripts/test.sh"]
result = [[str(each.dl.label), each.score] for each in magika.Magika().identify_paths(list(map(pathlib.Path, files)))]
"""

RAPIDOCR = """
import numpy, rapidocr_onnxruntime
from PIL import Image, ImageDraw, ImageFont
page = Image.new("RGB", (520, 200), "white")
for top, line in (30, "Compiled ahead of time"), (110, "Invoice 20481"):
    ImageDraw.Draw(page).text((20, top), line, "black", ImageFont.load_default(40))
result, _ = rapidocr_onnxruntime.RapidOCR()(numpy.asarray(page))
"""

PIPER = """
import os, piper
voice = piper.PiperVoice.load(os.environ["AOTC_PIPER_VOICE"])
chunks = voice.synthesize("Hello there. It works.", piper.SynthesisConfig(noise_scale=0, noise_w_scale=0))
result = [chunk.audio_float_array.tolist() for chunk in chunks]
"""


def needs(package: str) -> Any:
    return unittest.skipUnless(importlib.util.find_spec(package), f"{package} is not installed")


class Clients(InFolder):
    def results(self, program: str, models: int) -> list[Any]:
        """With aotc, and with ONNX Runtime."""
        results = []
        for start in SWITCH, "":
            lines = f"{start}\n{program}\nimport json; print(json.dumps(result, default=float))"
            results.append(json.loads(subprocess.check_output([sys.executable, "-c", lines], cwd=ROOT)))
            self.assertEqual(len(list(self.cache.glob("*.so"))), models)
        return results

    def test_magika_identifies_files(self) -> None:
        ours, theirs = self.results(MAGIKA, models=1)
        self.assertEqual([label for label, _ in ours], [label for label, _ in theirs])
        self.assertEqual(ours[2][0], "rust")
        np.testing.assert_allclose([score for _, score in ours], [score for _, score in theirs], atol=1e-4)

    @needs("rapidocr_onnxruntime")
    def test_rapidocr_reads_a_page(self) -> None:
        ours, theirs = self.results(RAPIDOCR, models=3)
        self.assertEqual([(box, text) for box, text, _ in ours], [(box, text) for box, text, _ in theirs])
        self.assertIn("20481", ours[1][1])
        np.testing.assert_allclose([line[2] for line in ours], [line[2] for line in theirs], atol=1e-4)

    @needs("piper")
    @unittest.skipUnless(os.environ.get("AOTC_PIPER_VOICE"), "AOTC_PIPER_VOICE does not name a voice's .onnx file")
    def test_piper_speaks(self) -> None:
        ours, theirs = self.results(PIPER, models=1)
        self.assertEqual(len(ours), 2)
        for sentence, expected in zip(ours, theirs, strict=True):
            # Each sentence is scaled to a peak of 1.
            np.testing.assert_allclose(sentence, expected, atol=1e-3)
