"""The architectures of vision.py, with their widths as parameters."""

import itertools

import torch
import torch.nn.functional as F
from torch import nn


def conv_bn(cin, cout, kernel=1, stride=1, padding=None, dilation=1, groups=1, act=nn.ReLU):
    padding = dilation * (kernel // 2) if padding is None else padding
    conv = nn.Conv2d(cin, cout, kernel, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(cout), *([act()] if act else []))


class Bottleneck(nn.Module):
    def __init__(self, cin, mid, cout, stride=1, groups=1, padding=None, dilation=1, shortcut_kernel=1):
        super().__init__()
        self.reduce = conv_bn(cin, mid)
        self.spatial = conv_bn(mid, mid, 3, stride, padding, dilation, groups)
        self.expand = conv_bn(mid, cout, act=None)
        self.shortcut = nn.Identity()
        if stride > 1 or cin != cout:
            self.shortcut = conv_bn(cin, cout, shortcut_kernel, stride, padding, act=None)

    def forward(self, x):
        return F.relu(self.expand(self.spatial(self.reduce(x))) + self.shortcut(x))


class UnfoldDemo(nn.Module):
    def __init__(self):
        super().__init__()
        self.unfold = nn.Unfold(kernel_size=3, padding=1)

    def forward(self, x):
        batch, _, height, width = x.shape
        return self.unfold(x).view(batch, -1, height, width)


class Carafe(nn.Module):
    def __init__(self, channels, compressed=64, scale=2, k_up=5):
        super().__init__()
        self.scale, self.k_up = scale, k_up
        self.compress = conv_bn(channels, compressed)
        self.encode = conv_bn(compressed, (scale * k_up) ** 2, 3, act=None)

    def forward(self, x):
        batch, channels, height, width = x.shape
        kernels = F.pixel_shuffle(self.encode(self.compress(x)), self.scale).softmax(1)
        large = F.interpolate(x, scale_factor=self.scale, mode="nearest")
        patches = F.unfold(large, self.k_up, dilation=self.scale, padding=self.k_up // 2 * self.scale)
        patches = patches.view(batch, channels, -1, height * self.scale, width * self.scale)
        return torch.einsum("bkhw,bckhw->bchw", kernels, patches)


class CorrelationHead(nn.Module):
    def __init__(self, width, outputs):
        super().__init__()
        self.template = conv_bn(width, width, 3, padding=0)
        self.search = conv_bn(width, width, 3, padding=0)
        self.head = nn.Sequential(conv_bn(width, width), nn.Conv2d(width, outputs, 1))

    def forward(self, template, search):
        kernel, field = self.template(template), self.search(search)
        batch, channels, height, width = kernel.shape
        field = field.view(1, batch * channels, field.size(2), field.size(3))
        response = F.conv2d(field, kernel.view(batch * channels, 1, height, width), groups=batch * channels)
        response = response.view(batch, channels, response.size(2), response.size(3))
        return self.head(response), response


class SiamMask(nn.Module):
    """The template is 127x127. The mask is refined at the position with the best score."""

    WINDOWS = ((15, 4, 1), (31, 8, 2), (61, 16, 4))  # size, padding, stride; coarse to fine

    def __init__(self, base=64, blocks=(3, 4, 6), width=256, refine=(32, 16, 4, 1), coarse=63, anchors=5):
        super().__init__()

        def stage(cin, mid, count, dilation=1, **first):
            rest = (Bottleneck(4 * mid, mid, 4 * mid, dilation=dilation) for _ in range(count - 1))
            return nn.Sequential(Bottleneck(cin, mid, 4 * mid, **first), *rest)

        def two_convs(cin, mid, cout):
            return nn.Sequential(
                nn.Conv2d(cin, mid, 3, padding=1), nn.ReLU(), nn.Conv2d(mid, cout, 3, padding=1), nn.ReLU()
            )

        self.stem = conv_bn(3, base, 7, 2, 0)
        self.layer1 = stage(base, base, blocks[0])
        self.layer2 = stage(4 * base, 2 * base, blocks[1], stride=2, padding=0, shortcut_kernel=3)
        self.layer3 = stage(8 * base, 4 * base, blocks[2], 2, shortcut_kernel=3)
        self.adjust = conv_bn(16 * base, width, act=None)
        self.cls = CorrelationHead(width, 2 * anchors)
        self.loc = CorrelationHead(width, 4 * anchors)
        self.mask = CorrelationHead(width, coarse * coarse)
        self.deconv = nn.ConvTranspose2d(width, refine[0], 15, 15)
        self.skips = nn.ModuleList(two_convs(c, c // 4, r) for c, r in zip((8 * base, 4 * base, base), refine))
        self.mains = nn.ModuleList(two_convs(r, r, r) for r in refine[:3])
        self.posts = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(refine))

    def features(self, image):
        fine = self.stem(image)
        middle = self.layer1(F.max_pool2d(fine, 3, 2, 1))
        coarse = self.layer2(middle)
        return (coarse, middle, fine), self.adjust(self.layer3(coarse))

    def forward(self, template, search):
        template = self.features(template)[1][:, :, 4:-4, 4:-4]
        pyramid, search = self.features(search)
        cls, loc = self.cls(template, search)[0], self.loc(template, search)[0]
        coarse, response = self.mask(template, search)
        scores = cls.view(1, 2, -1, cls.size(2) * cls.size(3)).softmax(1)[0, 1]
        position = scores.max(0)[0].argmax(0, keepdim=True)
        x = response.permute(0, 2, 3, 1).reshape(-1, response.size(1), 1, 1).index_select(0, position)
        x = self.deconv(x)
        levels = zip(pyramid, self.WINDOWS, (31, 61, 127), self.skips, self.mains, self.posts)
        for level, (size, padding, stride), target, skip, main, post in levels:
            windows = F.unfold(level, size, padding=padding, stride=stride).permute(0, 2, 1)
            window = windows.reshape(-1, level.size(1), size, size).index_select(0, position)
            x = post(F.interpolate(main(x) + skip(window), size=(target, target)))
        return cls, loc, coarse, position, x.view(-1, 127 * 127)


class InvertedResidual(nn.Module):
    def __init__(self, cin, cout, stride=1):
        super().__init__()
        self.residual = stride == 1 and cin == cout
        self.block = nn.Sequential(
            conv_bn(cin, 2 * cin, act=nn.SiLU),
            conv_bn(2 * cin, 2 * cin, 3, stride, groups=2 * cin, act=nn.SiLU),
            conv_bn(2 * cin, cout, act=None),
        )

    def forward(self, x):
        return x + self.block(x) if self.residual else self.block(x)


class SeparableAttention(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim
        self.qkv = nn.Sequential(nn.GroupNorm(1, dim), nn.Conv2d(dim, 1 + 2 * dim, 1))
        self.out = nn.Conv2d(dim, dim, 1)
        self.ffn = nn.Sequential(
            nn.GroupNorm(1, dim), nn.Conv2d(dim, 2 * dim, 1), nn.SiLU(), nn.Conv2d(2 * dim, dim, 1)
        )

    def forward(self, x):
        query, key, value = self.qkv(x).split([1, self.dim, self.dim], 1)
        context = (key * query.softmax(-1)).sum(-1, keepdim=True)
        x = x + self.out(F.relu(value) * context.expand_as(value))
        return x + self.ffn(x)


def fold_col2im(patches, height, width):
    return F.fold(patches.reshape(patches.size(0), -1, patches.size(3)), (height, width), 2, stride=2)


def fold_col2im_static(patches, height, width):
    """The TorchScript exporter fails on an output size that is traced."""
    return fold_col2im(patches, int(height), int(width))


def fold_strided(patches, height, width):
    batch, dim = patches.shape[:2]
    image = torch.zeros(batch, dim, height, width)
    for k in range(4):
        image[:, :, k // 2 :: 2, k % 2 :: 2] = patches[:, :, k].reshape(batch, dim, height // 2, width // 2)
    return image


def fold_patchwise(patches, height, width):
    batch, dim, _, count = patches.shape
    image = torch.zeros(batch, dim, height, width)
    for k in range(int(count)):
        row, column = (2 * n for n in divmod(k, int(width) // 2))
        image[:, :, row : row + 2, column : column + 2] = patches[..., k].reshape(batch, dim, 2, 2)
    return image


class MobileVitBlock(nn.Module):
    def __init__(self, channels, depth, fold, resize):
        super().__init__()
        dim = channels // 2
        self.fold, self.resize = fold, resize
        self.local = nn.Sequential(
            conv_bn(channels, channels, 3, groups=channels, act=nn.SiLU), nn.Conv2d(channels, dim, 1, bias=False)
        )
        self.layers = nn.Sequential(*(SeparableAttention(dim) for _ in range(depth)), nn.GroupNorm(1, dim))
        self.project = conv_bn(dim, channels, act=None)

    def forward(self, x):
        if self.resize:
            x = F.interpolate(x, [(n + 1) // 2 * 2 for n in x.shape[2:]], mode="bilinear", align_corners=True)
        x = self.local(x)
        batch, dim, height, width = x.shape
        patches = F.unfold(x, 2, stride=2).reshape(batch, dim, 4, -1)
        return self.project(self.fold(self.layers(patches), height, width))


class MobileVitV2(nn.Module):
    def __init__(
        self,
        widths=(32, 64, 128, 256, 384, 512),
        depths=(2, 4, 3),
        classes=1000,
        folds=(fold_col2im_static,) * 3,
        resize=False,
        features=False,
    ):
        super().__init__()
        stem, first, second = widths[:3]
        self.features = features
        self.stem = nn.Sequential(
            conv_bn(3, stem, 3, 2, act=nn.SiLU),
            InvertedResidual(stem, first),
            InvertedResidual(first, second, 2),
            InvertedResidual(second, second),
        )
        self.stages = nn.Sequential(
            *(
                nn.Sequential(InvertedResidual(cin, cout, 2), MobileVitBlock(cout, depth, fold, resize))
                for cin, cout, depth, fold in zip(widths[2:], widths[3:], depths, folds)
            )
        )
        self.classifier = nn.Linear(widths[-1], classes)

    def forward(self, x):
        x = self.stages(self.stem(x))
        logits = self.classifier(x.mean((-2, -1)))
        return (logits, x) if self.features else logits


class FoldOverlap(nn.Module):
    """Mix overlapping patches, then average them back; the second fold leaves gaps."""

    def __init__(self, channels):
        super().__init__()
        self.mix = nn.Conv1d(channels * 12, channels * 12, 1)

    def forward(self, x):
        size = (x.size(2), x.size(3))
        dense = {"kernel_size": (3, 4), "dilation": (2, 1), "padding": (2, 1), "stride": (1, 2)}
        sparse = {"kernel_size": (2, 3), "dilation": (1, 2), "padding": (0, 3), "stride": (3, 2)}
        patches = self.mix(F.unfold(x, **dense)).tanh()
        mean = F.fold(patches, size, **dense) / F.fold(torch.ones_like(patches), size, **dense).clamp(min=1)
        return mean, F.fold(F.unfold(x, **sparse), size, **sparse)


class UNet3d(nn.Module):
    def __init__(self, cin=2, widths=(6, 12, 24), classes=3):
        super().__init__()

        def block(a, b):
            return nn.Sequential(
                *(
                    layer
                    for c in (a, b)
                    for layer in (nn.Conv3d(c, b, 3, padding=1), nn.InstanceNorm3d(b, affine=True), nn.LeakyReLU(0.01))
                )
            )

        pairs = list(itertools.pairwise(widths))
        self.first = block(cin, widths[0])
        self.downs = nn.ModuleList(nn.Sequential(nn.MaxPool3d(2), block(a, b)) for a, b in pairs)
        self.ups = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, 2) for a, b in pairs[::-1])
        self.merges = nn.ModuleList(block(2 * a, a) for a, _ in pairs[::-1])
        self.last = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x):
        skips = [self.first(x)]
        for down in self.downs:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, merge in zip(self.ups, self.merges):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.last(x)


class WindowAttention(nn.Module):
    """Channels last. The last row and column of shifted windows mask what wrapped around."""

    def __init__(self, dim, head_dim, window, shift):
        super().__init__()
        self.heads, self.head_dim, self.window, self.shift = dim // head_dim, head_dim, window, shift
        self.qkv = nn.Linear(dim, 3 * dim)
        self.out = nn.Linear(dim, dim)
        self.table = nn.Parameter(0.5 * torch.randn(self.heads, 2 * window - 1, 2 * window - 1))
        self.register_buffer("cells", torch.cartesian_prod(torch.arange(window), torch.arange(window)))

    def mask(self, rows, columns):
        p, s = self.window, self.window - self.shift
        mask = torch.zeros(rows, columns, p, p, p, p, dtype=torch.bool)
        mask[-1, :, :s, :, s:, :] = True
        mask[-1, :, s:, :, :s, :] = True
        mask[:, -1, :, :s, :, s:] = True
        mask[:, -1, :, s:, :, :s] = True
        return mask.reshape(1, 1, rows * columns, p * p, p * p)

    def forward(self, x):
        p = self.window
        if self.shift:
            x = torch.roll(x, (-self.shift, -self.shift), (1, 2))
        batch, height, width, dim = x.shape
        rows, columns = height // p, width // p
        x = x.reshape(batch, rows, p, columns, p, dim).transpose(2, 3).reshape(batch, rows * columns, p * p, dim)
        qkv = self.qkv(x).reshape(batch, rows * columns, p * p, 3 * self.heads, self.head_dim)
        query, key, value = qkv.permute(3, 0, 1, 2, 4).chunk(3)
        offsets = self.cells[:, None] - self.cells[None] + (p - 1)
        bias = self.table[:, offsets[..., 0], offsets[..., 1]]
        logits = torch.einsum("hbwpc,hbwqc->hbwpq", query, key) * self.head_dim**-0.5 + bias[:, None, None]
        if self.shift:
            logits = logits.masked_fill(self.mask(rows, columns), float("-inf"))
        x = torch.einsum("hbwij,hbwjc->hbwic", logits.softmax(-1), value)
        x = self.out(x.permute(1, 2, 3, 0, 4).reshape(batch, rows * columns, p * p, dim))
        x = x.reshape(batch, rows, columns, p, p, dim).transpose(2, 3).reshape(batch, height, width, dim)
        return torch.roll(x, (self.shift, self.shift), (1, 2)) if self.shift else x


class SwinBlock(nn.Module):
    def __init__(self, dim, head_dim, window, shift):
        super().__init__()
        self.ln = nn.LayerNorm(dim)
        self.msa = WindowAttention(dim, head_dim, window, shift)
        self.mlp = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 4 * dim), nn.GELU(), nn.Linear(4 * dim, dim))

    def forward(self, x):
        x = x + self.msa(self.ln(x))
        return x + self.mlp(x)


class SwinConvBlock(nn.Module):
    def __init__(self, dim, head_dim, shift):
        super().__init__()
        self.half_dim = half = dim // 2
        self.enter = nn.Conv2d(dim, dim, 1)
        self.conv = nn.Sequential(
            nn.Conv2d(half, half, 3, padding=1, bias=False), nn.ReLU(), nn.Conv2d(half, half, 3, padding=1, bias=False)
        )
        self.swin = SwinBlock(half, head_dim, 8, shift)
        self.leave = nn.Conv2d(dim, dim, 1)

    def forward(self, x):
        local, wide = self.enter(x).split([self.half_dim, self.half_dim], 1)
        wide = self.swin(wide.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return x + self.leave(torch.cat([local + self.conv(local), wide], 1))


class ScuNet(nn.Module):
    def __init__(self, dim=64, config=(4,) * 7, head_dim=32):
        super().__init__()

        def blocks(level, count):
            return [SwinConvBlock(dim << level, head_dim, 4 * (i % 2)) for i in range(count)]

        self.head = nn.Conv2d(3, dim, 3, padding=1, bias=False)
        self.downs = nn.ModuleList(
            nn.Sequential(*blocks(i, config[i]), nn.Conv2d(dim << i, 2 * dim << i, 2, 2, bias=False)) for i in range(3)
        )
        self.body = nn.Sequential(*blocks(3, config[3]))
        self.ups = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(2 * dim << i, dim << i, 2, 2, bias=False), *blocks(i, config[6 - i]))
            for i in (2, 1, 0)
        )
        self.tail = nn.Conv2d(dim, 3, 3, padding=1, bias=False)

    def forward(self, x):
        height, width = x.shape[2:]
        x = F.pad(x, (0, (width + 63) // 64 * 64 - width, 0, (height + 63) // 64 * 64 - height), "replicate")
        skips = [self.head(x)]
        for down in self.downs:
            skips.append(down(skips[-1]))
        x = self.body(skips[-1])
        for up in self.ups:
            x = up(x + skips.pop())
        return self.tail(x + skips.pop())[..., :height, :width]


class Rolls(nn.Module):
    """The TorchScript exporter refuses a roll without dims and mistranslates one longer than its axis."""

    def __init__(self, dynamo):
        super().__init__()
        self.dynamo = dynamo

    def forward(self, x):
        return (
            torch.roll(x, -2, 1),
            torch.roll(x, 3, -1),
            torch.roll(x, 23 if self.dynamo else 9, 2),
            torch.roll(x, -19 if self.dynamo else -8, 3),
            torch.roll(x, (1, -3, 2), (0, 2, 3)),
            torch.roll(x, 7) if self.dynamo else x.flatten().roll(7, 0).view_as(x),
            torch.roll(torch.roll(x, (-2, -2), (2, 3)).relu() * 2, (2, 2), (2, 3)) + x,
        )
