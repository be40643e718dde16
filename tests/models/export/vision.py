"""Networks built on unfold, fold, roll, 3-d convolution and sizes that depend on data."""

import re

import torch
import torch.nn.functional as F
from detector import Detector
from fixture import builder, eager, error, graphs, save
from networks import (
    Carafe,
    FoldOverlap,
    MobileVitV2,
    Rolls,
    ScuNet,
    SiamMask,
    UNet3d,
    UnfoldDemo,
    fold_col2im,
    fold_patchwise,
    fold_strided,
)
from torch import nn
from weights import calibrate, randomize

IMAGE = {0: "batch", 2: "height", 3: "width"}
DETECTOR_NAMES = {"input_names": ["image"], "output_names": ["boxes", "scores", "labels", "features", "attributes"]}
SIAMMASK_NAMES = {"input_names": ["template", "search"], "output_names": ["cls", "loc", "coarse", "position", "mask"]}


def gain(name):
    """Residual branches are damped so that deep stacks stay O(1); box deltas stay modest."""
    return 0.3 if re.search(r"\.expand\.|rpn_deltas", name) else 0.5 if name.endswith(".leave") else 1.0


def prepare(net, *inputs):
    return calibrate(randomize(net), *inputs, gain=gain)


def noise(*shapes):
    return [torch.randn(shape) for shape in shapes]


def pictures(*shapes):
    """Noise with structure at several scales, so that regions differ after pooling."""

    def picture(shape):
        coarse = (torch.randn(*shape[:2], shape[2] // n + 2, shape[3] // n + 2) for n in (4, 12, 32))
        return 0.4 * torch.randn(shape) + 0.7 * sum(F.interpolate(c, shape[2:], mode="bilinear") for c in coarse)

    return [picture(shape) for shape in shapes]


def ops(model):
    return {node.op_type for graph in graphs(model.graph) for node in graph.node}


@builder
def unfold_dynamic(name):
    sets = noise((1, 16, 10, 10), (2, 16, 7, 13), (3, 16, 17, 1))
    axes = {"data": {0: "batch", 2: "width", 3: "height"}}
    save(name, UnfoldDemo(), sets, 11, axes, input_names=["data"])


@builder
def unfold_dynamo(name):
    sets = noise((2, 16, 7, 13), (1, 16, 10, 10), (3, 16, 17, 2))
    save(name, UnfoldDemo(), sets, 18, {"data": IMAGE}, dynamo=True, input_names=["data"])


@builder
def carafe(name):
    sets = noise((1, 24, 16, 16), (2, 24, 9, 13), (1, 24, 21, 3))
    save(name, prepare(Carafe(24, 16), sets[0]), sets, 13, {"input": IMAGE, "output": {0: "batch", 2: "h2", 3: "w2"}})


@builder
def siammask(name):
    sets = [tuple(pictures((1, 3, 127, 127), (1, 3, 159, 159))) for _ in range(2)]
    net = prepare(SiamMask(8, (1, 2, 2), 16, (8, 4, 2, 1), coarse=7), *sets[0])
    save(name, net, sets, 11, **SIAMMASK_NAMES)


def small_mobilevit(example, **options):
    return prepare(MobileVitV2((8, 16, 24, 32, 48, 64), (2, 2, 1), 20, features=True, **options), example)


@builder
def mobilevitv2_dynamic(name):
    sets = pictures((2, 3, 97, 75), (1, 3, 128, 128), (1, 3, 70, 161))
    net = small_mobilevit(sets[1], folds=(fold_col2im,) * 3, resize=True)
    model = save(name, net, sets, 18, {"input": IMAGE}, dynamo=True, output_names=["logits", "features"])
    assert "Col2Im" in ops(model)


@builder
def mobilevitv2_scatter(name):
    sets = pictures((1, 3, 128, 128), (1, 3, 128, 128))
    net = small_mobilevit(sets[0], folds=(fold_strided, fold_strided, fold_patchwise))
    assert "ScatterND" in ops(save(name, net, sets, 12, output_names=["logits", "features"]))


@builder
def fold_overlap(name):
    sets = noise((2, 4, 11, 14), (1, 4, 16, 16), (3, 4, 5, 23))
    assert "Col2Im" in ops(save(name, prepare(FoldOverlap(4), sets[0]), sets, 18, {"input": IMAGE}, dynamo=True))


@torch.no_grad()
def spread_classes(net, classifier, image, spread):
    """Centre the logits over the regions of `image`, so that no one class (or anchor) always wins."""
    seen = []
    hook = classifier.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    net(image)
    hook.remove()
    logits = seen[0].movedim(1, -1).flatten(0, -2)
    factor = spread / logits.std(0).mean()
    classifier.bias.sub_(logits.mean(0)).mul_(factor)
    classifier.weight.mul_(factor)


def discrete_margin(net, image, size=3e-4, runs=4):
    """True if noise far above rounding error changes no count, label or choice of box."""
    plain = eager(net, (image,))
    shaken = (eager(net, (image * (1 + size * torch.randn_like(image)),)) for _ in range(runs))
    return all(error(outputs, plain) < 30 for outputs in shaken)


def detector_sets(net, shapes, most):
    """Stable pictures with different non-zero counts of detections, below the cap `most`."""
    sets, counts = [], set()
    for shape in shapes:
        for _ in range(100):
            (image,) = pictures(shape)
            count = len(eager(net, (image,))[0])
            if 3 <= count < most and count not in counts and discrete_margin(net, image):
                break
        else:
            raise AssertionError(f"no stable picture of shape {shape}; the last had {count} detections")
        sets.append(image)
        counts.add(count)
    return sets


@torch.no_grad()
def blind_to(net, classifier, blank, image):
    """Make the background class win on `blank` but not on a typical region of `image`."""
    seen = []
    hook = classifier.register_forward_hook(lambda layer, inputs, output: seen.append((inputs[0], output)))
    net(blank), net(image)
    hook.remove()
    (dull, logits), (vivid, _) = seen
    direction = dull.mean(0) - vivid.mean(0)
    direction *= (logits[:, 1:].max() + 6) / direction.square().sum()
    classifier.weight[0] = direction
    classifier.bias[0] = -direction @ vivid.mean(0)


@builder
def vinvl_c4(name):
    net = Detector(8, 8, 2, (1, 2, 2, 1), 13, 11, (24, 48, 96), pre_nms=300, post_nms=24, detections=20, threshold=0.35)
    (example,) = pictures((1, 3, 128, 160))
    blank = 0.05 * torch.randn(1, 3, 64, 80)
    spread_classes(prepare(net, example), net.objectness, example, 1.0)
    spread_classes(net, net.cls_score, example, 1.5)
    blind_to(net, net.cls_score, blank, example)
    first, last = detector_sets(net, [(1, 3, 128, 160), (1, 3, 149, 91)], 20)
    assert not len(eager(net, (blank,))[0])
    axes = {
        "image": {2: "height", 3: "width"},
        **{output: {0: "detections"} for output in DETECTOR_NAMES["output_names"]},
    }
    save(name, net, [first, blank, last], 11, axes, noise_runs=10, **DETECTOR_NAMES)


@builder
def conv3d_dynamic(name):
    net = nn.Sequential()
    net.add_module("k", nn.Conv3d(2, 3, (3, 3, 3)))
    sets = noise((1, 2, 8, 8, 8), (2, 2, 8, 8, 8), (5, 2, 8, 8, 8))
    save(name, net, sets, 11, {"input": {0: "batch_size"}, "output": {0: "batch_size"}})


@builder
def unet3d(name):
    sets = noise((1, 2, 12, 20, 28), (1, 2, 12, 20, 28))
    save(name, prepare(UNet3d(), sets[0]), sets, 17)


def small_scunet(example, config=(2,) * 7):
    return prepare(ScuNet(8, config, 4), example)


@builder
def scunet_dynamic(name):
    sets = pictures((1, 3, 50, 71), (2, 3, 33, 64), (1, 3, 97, 45))
    save(name, small_scunet(sets[0], (2, 1, 2, 2, 1, 2, 1)), sets, 13, {"input": IMAGE, "output": IMAGE})


@builder
def roll(name):
    sets = noise((2, 5, 9, 11), (1, 3, 16, 8), (3, 4, 25, 21))
    axes = {0: "batch", 1: "channels", 2: "height", 3: "width"}
    save(name, Rolls(dynamo=True), sets, 18, {"input": axes}, dynamo=True)


@builder
def roll_torchscript(name):
    sets = noise((2, 5, 9, 11), (1, 3, 16, 8), (3, 2, 13, 9))
    axes = {0: "batch", 1: "channels", 2: "height", 3: "width"}
    save(name, Rolls(dynamo=False), sets, 17, {key: axes for key in ["input", *(f"output_{i}" for i in range(7))]})
