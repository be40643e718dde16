#!/usr/bin/env python3
"""Export narrow versions of well-known architectures, and compare aotc's results with their frameworks'.

The models are the libraries' own, with random weights. Each is compiled once and run at several sizes.
Needs examples/pytorch/requirements.txt, timm and skl2onnx.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import skl2onnx
import timm
import torch
import transformers
from sklearn import decomposition, gaussian_process, mixture, pipeline
from torch import Tensor, nn

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples" / "pytorch"))
import zoo

IMAGE = {0: "batch", 2: "height", 3: "width"}
TRANSFORMER = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
}


class Positional(nn.Module):
    """A `transformers` model that takes up to three plain tensors, and gives a tuple."""

    def __init__(self, model: nn.Module, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, a: Tensor, b: Tensor | None = None, c: Tensor | None = None) -> tuple[Tensor, ...]:
        # Not *tensors, which the exporter would count as one input.
        result = self.model(**dict(zip(self.inputs, (a, b, c), strict=False)))
        return tuple(result[name] for name in self.outputs)


def wrap(model: nn.Module, inputs: zoo.Inputs, outputs: Sequence[str]) -> nn.Module:
    return zoo.randomized(Positional(model, list(inputs), outputs))


def tokens(batch: int, length: int) -> Tensor:
    return torch.randint(50, (batch, length))


def convnext_v2(folder: Path) -> None:
    """7x7 depthwise convolutions, layer norm over channels, global response normalization."""
    network = timm.create_model("convnextv2_atto", depths=(1, 1, 1, 1), dims=(8, 16, 24, 40), num_classes=10)
    samples = zoo.noise((2, 3, 64, 96), (1, 3, 45, 131))
    zoo.export(folder, zoo.randomized(network), samples, {"image": IMAGE}, ["logits"])


def efficientnet(folder: Path) -> None:
    """Squeeze-and-excitation, and TensorFlow's uneven padding, which depends on the size."""
    network = timm.create_model("test_efficientnet", pad_type="same", num_classes=10)
    samples = zoo.noise((2, 3, 64, 96), (1, 3, 45, 131))
    zoo.trace(folder, zoo.randomized(network), samples, {"image": IMAGE}, ["logits"])


def whisper(folder: Path) -> None:
    """Conv1d, a causal mask and cross-attention."""
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    sizes = {"vocab_size": 50, "num_mel_bins": 10, "max_source_positions": 15, "max_target_positions": 24}
    config = transformers.WhisperConfig.from_dict({**TRANSFORMER, **special, **sizes, "use_cache": False})
    inputs = {"input_features": {0: "batch"}, "decoder_input_ids": {0: "batch", 1: "length"}}
    model = wrap(transformers.WhisperForConditionalGeneration(config), inputs, ["logits"])
    samples = [(torch.randn(batch, 10, 30), tokens(batch, length)) for batch, length in ((2, 7), (1, 1), (3, 19))]
    zoo.export(folder, model, samples, inputs, ["logits"])


def t5(folder: Path) -> None:
    """Relative positions in logarithmic buckets, RMS normalization, a padding mask."""
    config = transformers.T5Config(
        vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=3, use_cache=False
    )
    source = {0: "batch", 1: "source"}
    inputs = {"input_ids": source, "attention_mask": source, "decoder_input_ids": {0: "batch", 1: "target"}}
    model = wrap(transformers.T5ForConditionalGeneration(config), inputs, ["logits"])
    samples = [
        (tokens(batch, source), (tokens(batch, source) > 9).long(), tokens(batch, target))
        for batch, source, target in ((2, 9, 5), (1, 70, 1), (3, 4, 37))
    ]
    zoo.trace(folder, model, samples, inputs, ["logits"])


def detr(folder: Path) -> None:
    """A resized pixel mask, sine positions from its cumulative sums, learned queries."""
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1])
    config = transformers.DetrConfig.from_dict({**TRANSFORMER, "backbone_config": backbone, "num_queries": 7})
    inputs = {"pixel_values": IMAGE, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    outputs = ["logits", "pred_boxes"]
    model = wrap(transformers.DetrForObjectDetection(config), inputs, outputs)
    samples = [
        (torch.randn(batch, 3, height, width), (torch.rand(batch, height, width) > 0.2).long())
        for batch, height, width in ((2, 40, 56), (1, 67, 29))
    ]
    zoo.export(folder, model, samples, inputs, outputs)


def wav2vec2(folder: Path) -> None:
    """Strided Conv1d on raw audio, group norm, and a grouped convolution with normalized weights."""
    config = transformers.Wav2Vec2Config(
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=48,
        conv_dim=(12, 12, 12),
        conv_stride=(5, 2, 2),
        conv_kernel=(10, 3, 2),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
    )
    inputs = {"input_values": {0: "batch", 1: "samples"}}
    model = wrap(transformers.Wav2Vec2ForCTC(config), inputs, ["logits"])
    zoo.trace(folder, model, zoo.noise((2, 400), (1, 1013), (3, 77)), inputs, ["logits"])


def save_estimator(folder: Path, model: onnx.ModelProto, predict: Callable[[np.ndarray], list[np.ndarray]]) -> None:
    """Writes a scikit-learn model of six float64 features."""
    samples = [(torch.randn(rows, 6, dtype=torch.float64),) for rows in (5, 1, 37)]
    zoo.save_data_sets(folder, lambda rows: [torch.tensor(result) for result in predict(rows.numpy())], samples)
    onnx.save(model, folder / "model.onnx")


def gaussian_process_regressor(folder: Path) -> None:
    """From skl2onnx: PCA, then distances to the training set by a Scan, all in float64."""
    rows = torch.randn(40, 6, dtype=torch.float64).numpy()
    regressor = gaussian_process.GaussianProcessRegressor(gaussian_process.kernels.RBF(1.5), alpha=0.01, optimizer=None)
    model = pipeline.make_pipeline(decomposition.PCA(4), regressor).fit(rows, np.sin(rows).sum(1))
    save_estimator(folder, skl2onnx.to_onnx(model, rows), lambda rows: [model.predict(rows)[:, None]])


def gaussian_mixture(folder: Path) -> None:
    """From skl2onnx: full covariances, ReduceLogSumExp and ArgMax, all in float64."""
    rows = torch.randn(90, 6, dtype=torch.float64).numpy()
    model = mixture.GaussianMixture(3, random_state=0).fit(rows)
    exported = skl2onnx.to_onnx(model, rows)
    save_estimator(folder, exported, lambda rows: [model.predict(rows)[:, None], model.predict_proba(rows)])


ARCHITECTURES = {
    write.__name__: write
    for write in (convnext_v2, efficientnet, whisper, t5, detr, wav2vec2, gaussian_process_regressor, gaussian_mixture)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="where to write the model folders")
    parser.add_argument("--only", action="append", choices=ARCHITECTURES, help="repeatable (default: all)")
    parser.add_argument("--aotc", default="aotc", help="the compiler (default: the one on the PATH)")
    options = parser.parse_args()
    torch.set_num_threads(1)

    names = options.only or list(ARCHITECTURES)
    failed = []
    for name in names:
        torch.manual_seed(0)
        ARCHITECTURES[name](options.out / name)
        if subprocess.run([options.aotc, "verify", options.out / name], check=False).returncode:
            failed.append(name)
    print(f"{len(names) - len(failed)} of {len(names)} match", *(["; not:", *failed] if failed else []))
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
