"""Shifted-window attention, as in Swin and SCUNet, for an image of any size."""

import torch
import zoo
from torch import Tensor, nn
from torch.nn import functional as F


class ShiftedWindowAttention(nn.Module):
    """Takes and gives batch x height x width x channels."""

    def __init__(self, channels: int, heads: int, window: int) -> None:
        super().__init__()
        self.heads, self.window, self.shift = heads, window, window // 2
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.position_bias = nn.Parameter(torch.zeros(heads, window**2, window**2))
        self.project = nn.Linear(channels, channels)

    def partition(self, x: Tensor) -> Tensor:
        """[batch, height, width, channels] to [batch, rows, columns, window², channels]."""
        x = torch.unflatten(torch.unflatten(x, 2, (-1, self.window)), 1, (-1, self.window))
        return x.transpose(2, 3).flatten(3, 4)

    def mask(self, height: int, width: int) -> Tensor:
        """Which pairs of a window's pixels the roll brought together from opposite edges."""
        wrapped_rows = torch.arange(height) >= height - self.shift
        wrapped_columns = torch.arange(width) >= width - self.shift
        region = self.partition((2 * wrapped_rows.long()[:, None] + wrapped_columns.long())[None, :, :, None])
        return (region != region.transpose(-1, -2)).unsqueeze(3)

    def forward(self, features: Tensor) -> Tensor:
        batch, height, width, channels = features.shape
        # Pad even by zero: an `if` here would fix the exporter's choice for every size.
        padded_height = (height + self.window - 1) // self.window * self.window
        padded_width = (width + self.window - 1) // self.window * self.window
        x = F.pad(self.norm(features), (0, 0, 0, padded_width - width, 0, padded_height - height))

        x = self.partition(torch.roll(x, (-self.shift, -self.shift), (1, 2)))
        query, key, value = self.qkv(x).unflatten(-1, (3 * self.heads, -1)).transpose(3, 4).chunk(3, dim=3)
        scores = query @ key.transpose(-1, -2) * (channels // self.heads) ** -0.5 + self.position_bias
        scores = scores.masked_fill(self.mask(padded_height, padded_width), -torch.inf)
        x = self.project((scores.softmax(-1) @ value).transpose(3, 4).flatten(4))

        x = x.unflatten(3, (self.window, self.window)).transpose(2, 3)
        x = torch.roll(x.reshape(batch, padded_height, padded_width, channels), (self.shift, self.shift), (1, 2))
        return features + x[:, :height, :width]


if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "window_attention",
        zoo.randomized(ShiftedWindowAttention(channels=16, heads=2, window=4)),
        zoo.noise((2, 10, 13, 16), (1, 16, 8, 16), (1, 3, 21, 16)),
        inputs={"features": {0: "batch", 1: "height", 2: "width"}},
        outputs=["attended"],
    )
