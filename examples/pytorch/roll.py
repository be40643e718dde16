"""Roll along dynamic axes, which may be shorter than the shift."""

import torch
import zoo
from torch import Tensor, nn


class AddRolled(nn.Module):
    def forward(self, image: Tensor) -> Tensor:
        return image + torch.roll(image, shifts=(5, -3), dims=(2, 3))


if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "roll",
        AddRolled(),
        zoo.noise((2, 4, 11, 14), (1, 4, 20, 37), (3, 4, 3, 2)),
        inputs={"image": {0: "batch", 2: "height", 3: "width"}},
        outputs=["sum"],
    )
