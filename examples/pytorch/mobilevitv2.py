"""MobileViTV2 from `transformers`, unchanged, with dynamic batch, height and width."""

import zoo
from torch import Tensor, nn
from transformers import MobileViTV2Config, MobileViTV2ForImageClassification


class Logits(nn.Module):
    """Picks the tensor to keep from the model's output object."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.model(pixel_values=pixels).logits
        return logits


if __name__ == "__main__":
    out = zoo.start(__doc__)
    config = MobileViTV2Config(width_multiplier=0.125, n_attn_blocks=(1, 1, 1))
    config.num_labels = 10
    zoo.export(
        out / "mobilevitv2",
        zoo.randomized(Logits(MobileViTV2ForImageClassification(config))),
        zoo.noise((2, 3, 128, 192), (1, 3, 64, 64), (1, 3, 192, 64)),
        inputs={"pixels": {0: "batch", 2: "height", 3: "width"}},
        outputs=["logits"],
    )
