"""Unfold with dynamic batch, height and width."""

import zoo
from torch import nn

if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "unfold",
        nn.Unfold(kernel_size=(3, 2), dilation=(1, 2), padding=1, stride=(2, 1)),
        zoo.noise((2, 4, 11, 14), (1, 4, 20, 9), (3, 4, 5, 33)),
        inputs={"image": {0: "batch", 2: "height", 3: "width"}},
        outputs=["patches"],
    )
