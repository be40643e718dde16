"""CARAFE upsampling in plain PyTorch, in place of a CUDA extension."""

import zoo
from torch import Tensor, nn
from torch.nn import functional as F


class Carafe(nn.Module):
    """Each output pixel is a weighted sum of a window of the input, with weights predicted for that pixel."""

    def __init__(self, channels: int, hidden: int, window: int = 5, scale: int = 2) -> None:
        super().__init__()
        self.window, self.scale = window, scale
        self.predict = nn.Sequential(
            nn.Conv2d(channels, hidden, 1),
            nn.Conv2d(hidden, (window * scale) ** 2, 3, padding=1),
            nn.PixelShuffle(scale),
            nn.Softmax(dim=1),
        )

    def forward(self, features: Tensor) -> Tensor:
        weights: Tensor = self.predict(features)
        enlarged = F.interpolate(features, scale_factor=self.scale, mode="nearest")
        batch, channels, height, width = enlarged.shape
        windows = F.unfold(enlarged, self.window, dilation=self.scale, padding=self.window // 2 * self.scale)
        return (windows.view(batch, channels, -1, height, width) * weights[:, None]).sum(2)


if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "carafe",
        zoo.randomized(Carafe(channels=8, hidden=4)),
        zoo.noise((2, 8, 7, 10), (1, 8, 13, 6)),
        inputs={"features": {0: "batch", 2: "height", 3: "width"}},
        outputs=["upsampled"],
    )
