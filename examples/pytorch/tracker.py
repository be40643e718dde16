"""A SiamMask-style tracker as two models: one runs once per target, the other once per frame."""

import torch
import zoo
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH = 8
TEMPLATE_SIZE = 31  # in pixels
KERNEL_SIZE = 5  # what the backbone makes of that


class Search(nn.Module):
    """Finds the template in a frame. The template is an input, where a tracker class would keep an attribute."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.score = nn.Conv2d(WIDTH, 1, 1)
        self.box = nn.Conv2d(WIDTH, 4, 1)
        self.refine = nn.Sequential(nn.Upsample(scale_factor=4), nn.Conv2d(WIDTH, 1, 3, padding=1), nn.Sigmoid())

    def forward(self, frame: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.backbone(frame)
        response = F.conv2d(features, kernel.view(WIDTH, 1, KERNEL_SIZE, KERNEL_SIZE), groups=WIDTH)
        scores = self.score(response)

        # The position stays a tensor: as an int it would be frozen at the example's.
        best = scores.flatten().argmax().view(1)
        box = self.box(response).flatten(2).index_select(2, best).view(4)
        window = F.unfold(features, KERNEL_SIZE).index_select(2, best)
        return scores, box, self.refine(window.view(1, WIDTH, KERNEL_SIZE, KERNEL_SIZE))


if __name__ == "__main__":
    out = zoo.start(__doc__)
    backbone = nn.Sequential(
        nn.Conv2d(3, WIDTH, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(WIDTH, WIDTH, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(WIDTH, WIDTH, 3),
    )
    search = zoo.randomized(Search(backbone))

    targets = zoo.noise(*((count, 3, TEMPLATE_SIZE, TEMPLATE_SIZE) for count in (2, 1)))
    zoo.export(out / "tracker_template", backbone, targets, inputs={"target": {0: "targets"}}, outputs=["kernel"])

    kernels = backbone(*targets[0]).detach()
    zoo.export(
        out / "tracker_search",
        search,
        [(torch.randn(1, 3, 63, 79), kernels[:1]), (torch.randn(1, 3, 95, 50), kernels[1:])],
        inputs={"frame": {2: "height", 3: "width"}, "kernel": {}},
        outputs=["scores", "box", "mask"],
    )
