"""A Conv3d video classifier with dynamic batch, length, height and width."""

import zoo
from torch import nn


def classifier(width: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(3, width, (3, 5, 5), stride=(1, 2, 2), padding=(1, 2, 2), bias=False),
        nn.BatchNorm3d(width),
        nn.ReLU(),
        nn.MaxPool3d((1, 2, 2)),
        nn.Conv3d(width, 2 * width, 3, stride=(2, 1, 1), padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(2 * width, classes),
    )


if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "conv3d",
        zoo.randomized(classifier(width=8, classes=10)),
        zoo.noise((2, 3, 6, 16, 20), (1, 3, 9, 23, 13)),
        inputs={"clip": {0: "batch", 2: "frames", 3: "height", 4: "width"}},
        outputs=["logits"],
    )
