"""Classify a photograph with ResNet-18: export it from PyTorch, compile it, and call it from C."""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import skimage
import timm
import torch
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo
from torch import Tensor, nn

CHECKPOINT = "timm/resnet18.a1_in1k"
HERE = Path(__file__).resolve().parent


class FrameClassifier(nn.Module):
    """Takes a camera's frame as it is, uint8 height x width x RGB, and gives the five likeliest classes."""

    def __init__(self) -> None:
        super().__init__()
        self.network = timm.create_model(f"hf-hub:{CHECKPOINT}", pretrained=True)
        config = resolve_model_data_config(self.network)  # type: ignore[no-untyped-call, unused-ignore]
        self.mean = nn.Buffer(255 * torch.tensor(config["mean"]))
        self.scale = nn.Buffer(1 / (255 * torch.tensor(config["std"])))

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        image = ((frame.float() - self.mean) * self.scale).permute(2, 0, 1)
        probabilities, classes = self.network(image[None])[0].softmax(0).topk(5)
        return probabilities, classes


def build(model: nn.Module, example: Tensor, out: Path, aotc: str) -> Path:
    """Exports the model, compiles it and links it into a program, whose path it returns."""
    torch.onnx.export(
        model,
        (example,),
        out / "resnet18.onnx",
        input_names=["frame"],
        output_names=["probabilities", "classes"],
        dynamic_shapes=({0: "height", 1: "width"},),
        external_data=False,
        verbose=False,
    )
    program = out / "classify"
    subprocess.run([aotc, out / "resnet18.onnx", "-o", out / "libmodel.so"], check=True)
    link = [f"-L{out}", "-lmodel", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", HERE / "classify.c", "-I", out, "-o", program, *link], check=True)
    return program


def classify(program: Path, frame: Tensor) -> tuple[list[float], list[int]]:
    height, width, _ = frame.shape
    printed = subprocess.check_output([program, str(height), str(width)], input=frame.numpy().tobytes())
    rows = [line.split() for line in printed.splitlines()]
    return [float(probability) for probability, _ in rows], [int(index) for _, index in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="where to write the model, the library and the program")
    parser.add_argument("--aotc", default="aotc", help="the compiler (default: the one on the PATH)")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    # Chelsea the cat, by Stefan van der Walt (CC0), comes with scikit-image.
    frame = torch.from_numpy(skimage.data.chelsea())  # type: ignore[no-untyped-call, unused-ignore]
    model = FrameClassifier().eval().requires_grad_(False)
    probabilities, classes = classify(build(model, frame, options.out.resolve(), options.aotc), frame)

    labels = ImageNetInfo()
    for probability, index in zip(probabilities, classes, strict=True):
        print(f"{probability:6.1%}  {labels.index_to_description(index)}")

    expected_probabilities, expected_classes = model(frame)
    np.testing.assert_array_equal(classes, expected_classes.numpy())
    np.testing.assert_allclose(probabilities, expected_probabilities.numpy(), rtol=1e-3)
    print("PyTorch agrees.")


if __name__ == "__main__":
    main()
