"""Faster R-CNN from `torchvision`, with its resizing, feature pyramid and box filtering, for any image size."""

from collections import OrderedDict

import torch
import zoo
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign


class OneImage(nn.Module):
    """Tensors in place of the detector's lists and dictionaries."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (found,) = self.detector([image])
        return found["boxes"], found["labels"], found["scores"]


def narrow_detector(width: int, classes: int) -> nn.Module:
    """What `fasterrcnn_resnet50_fpn` builds, on a small backbone."""
    stages: OrderedDict[str, nn.Module] = OrderedDict(
        fine=Conv2dNormActivation(3, width, 5, stride=4),
        coarse=Conv2dNormActivation(width, width, 3, stride=2),
    )
    detector: nn.Module = FasterRCNN(
        BackboneWithFPN(nn.Sequential(stages), {"fine": "0", "coarse": "1"}, [width, width], width),
        min_size=64,
        max_size=128,
        rpn_anchor_generator=AnchorGenerator(((12,), (24,), (48,)), ((0.5, 1.0, 2.0),) * 3),
        rpn_pre_nms_top_n_test=40,
        rpn_post_nms_top_n_test=20,
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], output_size=3, sampling_ratio=2, canonical_scale=8),
        box_head=TwoMLPHead(width * 3 * 3, 32),
        box_predictor=FastRCNNPredictor(32, classes),
        box_score_thresh=0.25,
    )
    return detector


if __name__ == "__main__":
    zoo.trace(
        zoo.start(__doc__) / "faster_rcnn",
        zoo.randomized(OneImage(narrow_detector(width=8, classes=4))),
        [(torch.rand(3, height, width),) for height, width in ((60, 80), (100, 70), (48, 120))],
        inputs={"image": {1: "height", 2: "width"}},
        outputs=["boxes", "labels", "scores"],
    )
