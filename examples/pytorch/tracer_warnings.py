"""Three ways in which the TorchScript exporter freezes a result, and the same module without them.

`aotc verify` fails on the folder `frozen`, as it should, and passes on `thawed`.
"""

import torch
import zoo
from torch import Tensor, nn


class Frozen(nn.Module):
    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        flipped = rows if rows.sum() > 0 else -rows
        scaled = rows / rows.abs().max().item()
        mean = rows.sum(0) / len(rows)
        return flipped, scaled, mean


class Thawed(nn.Module):
    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        flipped = torch.where(rows.sum() > 0, rows, -rows)
        scaled = rows / rows.abs().max()
        mean = rows.sum(0) / rows.shape[0]
        return flipped, scaled, mean


if __name__ == "__main__":
    out = zoo.start(__doc__)
    # The second sample differs from the traced one in sign, scale and size.
    samples = [(torch.randn(5, 4) + 1,), (3 * torch.randn(9, 4) - 2,)]
    for name, module in (("frozen", Frozen()), ("thawed", Thawed())):
        zoo.trace(out / name, module, samples, {"rows": {0: "count"}}, ["flipped", "scaled", "mean"], Frozen())
