"""Fold of overlapping patches to an image whose size is known only at run time."""

import torch
import zoo
from torch import Tensor, nn
from torch.nn import functional as F


class PatchFilter(nn.Module):
    """Transforms every patch, and averages the patches where they overlap."""

    def __init__(self, channels: int, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.mix = nn.Conv1d(channels * size * size, channels * size * size, 1)

    def forward(self, image: Tensor) -> Tensor:
        def fold(patches: Tensor) -> Tensor:
            # Sizes taken from a tensor stay symbolic; those of nn.Fold are constants.
            return F.fold(patches, image.shape[2:], self.size, padding=1, stride=self.stride)

        patches = self.mix(F.unfold(image, self.size, padding=1, stride=self.stride))
        return fold(patches) / fold(torch.ones_like(patches))


if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "fold",
        zoo.randomized(PatchFilter(channels=2, size=3, stride=2)),
        zoo.noise((2, 2, 11, 14), (1, 2, 20, 9), (3, 2, 5, 33)),
        inputs={"image": {0: "batch", 2: "height", 3: "width"}},
        outputs=["filtered"],
    )
