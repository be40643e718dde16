"""Seeded weights with which every branch of a network matters and activations stay near 1."""

import torch
from torch import nn

LINEAR = (nn.Linear, nn.modules.conv._ConvNd)


@torch.no_grad()
def randomize(module):
    """Replace every trivial initial value (ones, zeros, 1e-6 layer scales) and use fan-in weights."""
    for layer in module.modules():
        for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
            if not tensor.is_floating_point():
                continue
            if name == "running_var":
                tensor.uniform_(0.7, 1.3)
            elif name in ("running_mean", "bias"):
                tensor.uniform_(-0.2, 0.2)
            elif isinstance(layer, LINEAR) and name == "weight":
                tensor.normal_(0, tensor[0].numel() ** -0.5)
            elif isinstance(tensor, nn.Parameter) and tensor.min() == tensor.max():
                tensor.uniform_(*((0.7, 1.3) if tensor.max() == 1 else (0.2, 0.6)))
    return module.eval()


@torch.no_grad()
def calibrate(module, *inputs, gain=lambda name: 1.0):
    """Scale each Conv/Linear weight by one number so that its output has RMS about gain(name).

    One number per tensor, so the effect survives the redrawing of a skeleton's weights.
    """
    seen = set()

    def rescale(name):
        def hook(layer, _, output):
            rms = float(output.square().mean().sqrt()) if output.numel() else 0
            if name in seen or not rms:
                return None
            seen.add(name)
            factor = gain(name) / rms
            layer.weight *= factor
            if layer.bias is not None:
                layer.bias *= factor
            return output * factor

        return hook

    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, LINEAR)]
    hooks = [layer.register_forward_hook(rescale(name)) for name, layer in layers]
    module.eval()(*inputs)
    for hook in hooks:
        hook.remove()
    return module
