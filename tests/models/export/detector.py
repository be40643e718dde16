"""A ResNeXt-C4 Faster R-CNN with an attribute head, in the shape of VinVL."""

import math

import torch
import torch.nn.functional as F
from networks import Bottleneck, conv_bn
from torch import nn
from torchvision.ops import nms, roi_align

STRIDE = 16


def decode(deltas, boxes, weights):
    """deltas: [count, 4 * classes], read and written with step-4 slices."""
    result = torch.zeros_like(deltas)
    for axis in (0, 1):
        size = (boxes[:, axis + 2] - boxes[:, axis] + 1)[:, None]
        centre = boxes[:, axis, None] + 0.5 * size + deltas[:, axis::4] / weights[0] * size
        half = 0.5 * size * (deltas[:, axis + 2 :: 4] / weights[1]).clamp(max=math.log(1000 / 16)).exp()
        result[:, axis::4] = centre - half
        result[:, axis + 2 :: 4] = centre + half - 1
    return result


def sizes(tensor):
    """The shape as a tensor that the tracer follows."""
    return torch._shape_as_tensor(tensor)


class Detector(nn.Module):
    def __init__(
        self,
        stem=64,
        width=256,
        groups=32,
        blocks=(3, 8, 36, 3),
        classes=1595,
        attributes=525,
        anchor_sizes=(32, 64, 128, 256, 512),
        pre_nms=6000,
        post_nms=300,
        detections=100,
        threshold=0.2,
        pool=14,
        sampling=0,
        aligned=False,
    ):
        super().__init__()

        def stage(level):
            cin, cout = width << level >> 1 if level else stem, width << level
            rest = (Bottleneck(cout, cout, cout, groups=groups) for _ in range(blocks[level] - 1))
            return nn.Sequential(Bottleneck(cin, cout, cout, 2 if level else 1, groups), *rest)

        self.pre_nms, self.post_nms, self.detections, self.threshold = pre_nms, post_nms, detections, threshold
        self.classes, self.roi = classes, (pool, 1 / STRIDE, sampling, aligned)
        halves = torch.tensor([[s / r**0.5, s * r**0.5] for r in (0.5, 1, 2) for s in anchor_sizes]).round() / 2
        self.register_buffer("cell_anchors", torch.cat([STRIDE / 2 - halves, STRIDE / 2 + halves - 1], 1))
        self.backbone = nn.Sequential(conv_bn(3, stem, 7, 2), nn.MaxPool2d(3, 2, 1), stage(0), stage(1), stage(2))
        self.rpn = nn.Conv2d(4 * width, 4 * width, 3, padding=1)
        self.objectness = nn.Conv2d(4 * width, len(halves), 1)
        self.rpn_deltas = nn.Conv2d(4 * width, 4 * len(halves), 1)
        self.box_head, self.attribute_head = stage(3), stage(3)
        self.cls_score = nn.Linear(8 * width, classes)
        self.box_deltas = nn.Linear(8 * width, 4 * classes)
        self.embedding = nn.Embedding(classes, width)
        self.attributes = nn.Sequential(nn.Linear(9 * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, attributes))

    def propose(self, features, limit):
        ys, xs = (torch.arange(0, n * STRIDE, STRIDE, dtype=torch.float32) for n in features.shape[2:])
        ys, xs = (grid.reshape(-1) for grid in torch.meshgrid(ys, xs, indexing="ij"))
        anchors = (torch.stack([xs, ys, xs, ys], 1)[:, None] + self.cell_anchors).reshape(-1, 4)
        hidden = F.relu(self.rpn(features))
        scores = self.objectness(hidden).permute(0, 2, 3, 1).reshape(1, -1).sigmoid()
        deltas = self.rpn_deltas(hidden).permute(0, 2, 3, 1).reshape(1, -1, 4)
        scores, best = scores.topk(torch.min(sizes(scores)[1], torch.tensor(self.pre_nms)), 1)
        deltas = deltas[torch.arange(1)[:, None], best]
        boxes = torch.min(decode(deltas[0], anchors[best[0]], (1, 1)).clamp(min=0), limit)
        sides = boxes[:, [-2, -1]] - boxes[:, [-4, -3]] + 1
        large = ((sides[:, 0] >= 4) & (sides[:, -1] >= 4)).nonzero().squeeze(1)
        boxes, scores = boxes[large], scores[0][large]
        return boxes[nms(boxes, scores, 0.7)[: self.post_nms]]

    def pooled(self, head, features, boxes):
        rois = torch.cat([torch.zeros_like(boxes[:, :1]), boxes], 1)
        return F.adaptive_avg_pool2d(head(roi_align(features, rois, *self.roi)), 1).flatten(1)

    def forward(self, image):
        limit = sizes(image)[[-1, -2, -1, -2]].float() - 1
        features = self.backbone(image)
        proposals = self.propose(features, limit)
        pooled = self.pooled(self.box_head, features, proposals)
        scores = self.cls_score(pooled).softmax(1)
        boxes = decode(self.box_deltas(pooled), proposals, (10, 5)).reshape(-1, self.classes, 4)
        found = (scores[:, 1:] > self.threshold).nonzero()
        rows, labels = found[:, 0] - scores.size(0), found[:, -1] + 1  # rows count from the end
        boxes, scores = torch.min(boxes[rows, labels].clamp(min=0), limit), scores[rows, labels]
        apart = labels.float()[:, None] * (limit.max() + 2)  # boxes of different classes never overlap
        keep = nms(boxes + apart, scores, 0.5)[: self.detections]
        boxes, labels = boxes[keep], labels[keep]
        described = torch.cat([self.pooled(self.attribute_head, features, boxes), self.embedding(labels)], 1)
        return boxes, scores[keep], labels, pooled[rows[keep]], self.attributes(described).softmax(1)
