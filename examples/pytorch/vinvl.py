"""The box filter of a VinVL-style detector, rewritten so that it can be exported.

`select_with_loops` is the kind of code that such detectors ship, and gives the expected outputs.
`select_with_tensors` is what gets exported. So `aotc verify` checks the rewrite as well as the compiler.
"""

from collections.abc import Callable

import torch
import zoo
from torch import Tensor, nn
from torchvision import ops

THRESHOLDS = (0.8, 0.4, 0.2)  # the score threshold halves until there are enough detections
FEWEST, MOST = 3, 8
OVERLAP = 0.4

Selection = tuple[Tensor, Tensor]
"""The region and the class of each detection, best first."""


def extension_nms(boxes: Tensor, scores: Tensor) -> list[int]:
    """Stands in for the C++ extension, to which a box from 3 to 5 is three pixels wide."""

    def area(box: Tensor) -> Tensor:
        return (box[2:] - box[:2] + 1).clamp(min=0).prod()

    def overlap(a: Tensor, b: Tensor) -> Tensor:
        shared = area(torch.cat([a[:2].maximum(b[:2]), a[2:].minimum(b[2:])]))
        return shared / (area(a) + area(b) - shared)

    kept: list[int] = []
    for candidate in scores.argsort(descending=True).tolist():
        if all(overlap(boxes[candidate], boxes[better]) <= OVERLAP for better in kept):
            kept.append(candidate)
    return kept


def select_with_loops(boxes: Tensor, scores: Tensor) -> Selection:
    for threshold in THRESHOLDS:
        found = []
        for label in range(scores.shape[1]):
            (regions,) = torch.where(scores[:, label] > threshold)
            found += [(int(regions[i]), label) for i in extension_nms(boxes[regions], scores[regions, label])]
        if len(found) >= FEWEST:
            break
    found.sort(key=lambda pair: -float(scores[pair]))
    regions, labels = torch.tensor(found[:MOST], dtype=torch.int64).reshape(-1, 2).T
    return regions, labels


def select_with_tensors(boxes: Tensor, scores: Tensor) -> Selection:
    # Only a better box suppresses another, so one NMS at the lowest threshold serves them all.
    regions, labels = torch.where(scores > THRESHOLDS[-1])
    candidates = scores[regions, labels]
    exclusive_boxes = boxes[regions] + torch.tensor([0.0, 0.0, 1.0, 1.0])
    kept = ops.batched_nms(exclusive_boxes, candidates, labels, OVERLAP)

    # Try every threshold at once, and take the one at which the loop would have stopped.
    thresholds = torch.tensor(THRESHOLDS)
    counts = (candidates[kept].unsqueeze(1) > thresholds).sum(0)
    threshold = torch.where(counts >= FEWEST, thresholds, thresholds[-1]).max()
    kept = kept[candidates[kept] > threshold][:MOST]
    return regions[kept], labels[kept]


class RegionFeatures(nn.Module):
    """Classifies proposed regions of an image, and gives the features of the best."""

    def __init__(self, width: int, classes: int, select: Callable[[Tensor, Tensor], Selection]) -> None:
        super().__init__()
        self.select = select
        self.backbone = nn.Conv2d(3, width, 5, stride=4, padding=2, bias=False)
        # The extension's ROIAlign is torchvision's without the half-pixel shift.
        self.pool = ops.RoIAlign(output_size=3, spatial_scale=1 / 4, sampling_ratio=2, aligned=False)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(width * 3 * 3, 32, bias=False), nn.ReLU())
        self.classify = nn.Linear(32, classes)

    def forward(self, image: Tensor, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        features = self.head(self.pool(self.backbone(image), [proposals]))
        scores = self.classify(features).softmax(1)
        regions, labels = self.select(proposals, scores)
        return proposals[regions], labels, scores[regions, labels], features[regions]


def sample(height: int, width: int, proposals: int, contrast: float) -> zoo.Sample:
    corners = torch.rand(proposals, 2) * torch.tensor([width, height]) / 4
    sizes = (1 + torch.rand(proposals, 2)) * torch.tensor([width, height]) / 4
    return contrast * torch.randn(1, 3, height, width), torch.cat([corners, corners + sizes], dim=1)


if __name__ == "__main__":
    folder = zoo.start(__doc__) / "vinvl"
    original = zoo.randomized(RegionFeatures(width=8, classes=8, select=select_with_loops))
    rewritten = RegionFeatures(width=8, classes=8, select=select_with_tensors)
    rewritten.load_state_dict(original.state_dict())
    # Fainter images need lower thresholds, and a blank one has no detections.
    samples = [sample(48, 64, 30, 14.0), sample(40, 36, 21, 5.0), sample(64, 52, 40, 2.0), sample(32, 32, 9, 0.0)]
    zoo.trace(
        folder,
        rewritten,
        samples,
        inputs={"image": {2: "height", 3: "width"}, "proposals": {0: "regions"}},
        outputs=["boxes", "labels", "scores", "features"],
        reference=original,
    )
