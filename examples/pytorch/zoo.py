"""What the recipes share: export a module, and save PyTorch's results beside it for `aotc verify`."""

import argparse
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

Sample = tuple[Tensor, ...]
"""One tensor per input."""

Inputs = Mapping[str, Mapping[int, str]]
"""For each input, by name and in order, the names of its dynamic axes."""

Forward = Callable[..., Tensor | Sequence[Tensor]]
Module = TypeVar("Module", bound=nn.Module)

OPSET = 18  # the first with Col2Im


def start(description: str | None) -> Path:
    """Seeds PyTorch, and returns the folder that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("out", type=Path, help="where to write the model folders")
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return Path(parser.parse_args().out)


def noise(*shapes: Sequence[int]) -> list[Sample]:
    """One sample of each shape, for a module with one input."""
    return [(torch.randn(shape),) for shape in shapes]


@torch.no_grad()
def randomized(module: Module) -> Module:
    """Stands in for a checkpoint. Default weights have zero biases and dead branches, which hide faults."""
    for name, weight in module.named_parameters():
        if weight.dim() > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.normal_(mean=1.0 if name.endswith("weight") else 0.0, std=0.1)
    return module.eval()


def export(folder: Path, module: nn.Module, samples: Sequence[Sample], inputs: Inputs, outputs: Sequence[str]) -> None:
    """Writes a model folder with PyTorch's default exporter, which sees only the first sample."""
    save_data_sets(folder, module.eval(), samples)
    shapes = tuple(dict(axes) for axes in inputs.values())
    _save_model(folder, module, samples[0], inputs, outputs, dynamic_shapes=shapes, external_data=False, verbose=False)


def trace(
    folder: Path,
    module: nn.Module,
    samples: Sequence[Sample],
    inputs: Inputs,
    outputs: Sequence[str],
    reference: Forward | None = None,
) -> None:
    """Like `export`, with the TorchScript exporter. The expected outputs are those of `reference`, if given."""
    module.eval()
    save_data_sets(folder, reference or module, samples)
    _save_model(folder, module, samples[0], inputs, outputs, dynamic_axes=inputs, dynamo=False)


def _save_model(
    folder: Path, module: nn.Module, example: Sample, inputs: Inputs, outputs: Sequence[str], **options: Any
) -> None:
    path = folder / "model.onnx"
    torch.onnx.export(
        module, example, path, input_names=list(inputs), output_names=outputs, opset_version=OPSET, **options
    )


@torch.no_grad()
def save_data_sets(folder: Path, run: Forward, samples: Sequence[Sample]) -> None:
    """Replaces the folder's data sets with the samples and what `run` makes of them."""
    for stale in folder.glob("test_data_set_*"):
        shutil.rmtree(stale)
    for number, sample in enumerate(samples):
        result = run(*sample)
        results = [result] if isinstance(result, Tensor) else result
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(parents=True)
        for role, tensors in (("input", sample), ("output", results)):
            for index, tensor in enumerate(tensors):
                onnx.save_tensor(numpy_helper.from_array(tensor.numpy()), data_set / f"{role}_{index}.pb")
        print(f"{data_set}: {_shapes(sample)} -> {_shapes(results)}")


def _shapes(tensors: Sequence[Tensor]) -> str:
    return " ".join(str(list(tensor.shape)) for tensor in tensors)
