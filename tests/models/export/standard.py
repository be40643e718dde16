"""Narrow networks of the common families: classifiers, transformers, recurrence and control flow."""

import shutil
import tempfile
from pathlib import Path

import fixture
import onnx
import timm
import torch
import torch.nn.functional as F
import torchvision
import transformers
from fixture import MODELS, builder, save
from torch import nn
from torch.jit._script import script  # no longer exported as torch.jit.script
from weights import calibrate, randomize


@torch.no_grad()
def prepare(net, *inputs):
    """randomize and calibrate, and lift embeddings and bias tables from their tiny initial values."""
    randomize(net)
    for layer in net.modules():
        for name, tensor in layer.named_parameters(recurse=False):
            if isinstance(layer, nn.Embedding) or name in ("pos_embed", "cls_token", "relative_position_bias_table"):
                tensor.normal_(0, 0.7)
            elif name == "in_proj_bias":
                tensor.uniform_(-0.2, 0.2)
    return calibrate(net, *inputs)


class Call(nn.Module):
    """Gives `net` positional tensors in and out: forward is function(net, *inputs)."""

    def __init__(self, net, function):
        super().__init__()
        self.net, self.function = net, function

    def forward(self, *inputs):
        return self.function(self.net, *inputs)


def images(*shapes):
    """Noise over smooth structure, so that images still differ after global pooling."""

    def one(n, c, h, w):
        return 0.6 * torch.randn(n, c, h, w) + F.interpolate(torch.randn(n, c, 3, 3), (h, w), mode="bilinear")

    return [one(*shape) for shape in shapes]


def padded_tokens(vocabulary, lengths):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return torch.randint(1, vocabulary, mask.shape) * mask, mask


def conv(inputs, outputs, kernel=1, stride=1, activation=nn.SiLU, groups=1):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


@builder
def resnet(name):
    net = timm.models.ResNet(timm.models.resnet.Bottleneck, (2, 2, 2, 1), channels=(8, 12, 24, 40), num_classes=37)
    sets = images((2, 3, 64, 64), (1, 3, 64, 64), (5, 3, 64, 64))
    axes = {"input": {0: "batch"}, "output": {0: "batch"}}
    save(name, prepare(net, sets[2]), sets, 13, axes)


@builder
def resnet_dynamo(name):
    net = timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 2, 1, 1), channels=(16, 24, 40, 64), num_classes=10)
    (x,) = images((1, 3, 96, 96))
    save(name, prepare(net, x), [x], None, dynamo=True)
    folder = MODELS / name
    with tempfile.TemporaryDirectory() as scratch:  # once more, keeping the exporter's own two files
        path = Path(scratch) / "model.onnx"
        torch.onnx.export(net, (x,), path, input_names=["input"], output_names=["output"], verbose=False)
        model = onnx.load(path, load_external_data=False)
        fixture.strip(model)
        (folder / "model.onnx").write_bytes(fixture.no_paths(model))
        shutil.copyfile(path.with_name("model.onnx.data"), folder / "model.onnx.data")
    outputs = fixture.reference(folder / "model.onnx").run(None, {"input": x.numpy()})
    assert fixture.error(outputs, fixture.eager(net, [x])) < 0.1


@builder
def mobilenetv3(name):
    net = torchvision.models.mobilenet_v3_small(width_mult=0.35, num_classes=20)
    (x,) = images((1, 3, 128, 128))
    save(name, prepare(net, x), [x], 14)


BERT_NAMES = {
    "input_names": ["input_ids", "attention_mask", "token_type_ids"],
    "output_names": ["last_hidden_state", "pooler_output"],
}
BERT_AXES = {name: {0: "batch", 1: "sequence"} for name in [*BERT_NAMES["input_names"], "last_hidden_state"]}
BERT_AXES["pooler_output"] = {0: "batch"}


def make_bert(vocabulary, width, layers, heads, positions, attention):
    config = transformers.BertConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        intermediate_size=4 * width,
        max_position_embeddings=positions,
        attn_implementation=attention,
    )

    def run(net, ids, mask, types):
        result = net(input_ids=ids, attention_mask=mask, token_type_ids=types)
        return result.last_hidden_state, result.pooler_output

    return Call(transformers.BertModel(config), run)


def bert_inputs(vocabulary, lengths):
    ids, mask = padded_tokens(vocabulary, lengths)
    return ids, mask, (torch.arange(ids.shape[1]) >= torch.tensor(lengths)[:, None] // 2) * mask


@builder
def gpt2_kv(name):
    layers, heads, width = 2, 4, 64
    config = transformers.GPT2Config(
        vocab_size=401,
        n_positions=64,
        n_embd=width,
        n_layer=layers,
        n_head=heads,
        bos_token_id=0,
        eos_token_id=0,
        attn_implementation="eager",
    )

    def run(net, ids, mask, positions, *past):
        cache = transformers.DynamicCache(config=config)
        for index in range(layers):
            cache.update(past[2 * index], past[2 * index + 1], index)
        result = net(input_ids=ids, attention_mask=mask, position_ids=positions, cache=cache)
        return result.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    def inputs(batch, new, old):
        mask = torch.ones(batch, old + new, dtype=torch.long)
        mask[1:, : old // 2] = 0  # left padding
        past = [torch.randn(batch, heads, old, width // heads) for _ in range(2 * layers)]
        return torch.randint(401, (batch, new)), mask, (mask.cumsum(1) - 1)[:, old:], *past

    net = Call(transformers.GPT2LMHeadModel(config), run)
    for layer in net.modules():
        if isinstance(layer, transformers.pytorch_utils.Conv1D):
            nn.init.normal_(layer.weight, 0, layer.weight.shape[0] ** -0.5)
    sets = [inputs(1, 1, 23), inputs(1, 9, 0), inputs(2, 3, 6)]
    parts = [f"{index}.{part}" for index in range(layers) for part in ("key", "value")]
    axes = {port: {0: "batch", 1: "sequence"} for port in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total_sequence"}
    axes |= {f"past_key_values.{part}": {0: "batch", 2: "past_sequence"} for part in parts}
    axes |= {f"present.{part}": {0: "batch", 2: "total_sequence"} for part in parts}
    save(
        name,
        prepare(net, *sets[2]),
        sets,
        14,
        axes,
        trace=2,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
    )


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(20, 40, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(80, 36, batch_first=True)
        self.head = nn.Linear(36, 29)
        for name, tensor in self.named_parameters():
            if "weight" in name:
                nn.init.normal_(tensor, 0, 1.5 * tensor.shape[1] ** -0.5)

    def forward(self, features, state):
        x, (_, cell) = self.lstm(features)
        x, state = self.gru(x, state)
        return self.head(x).log_softmax(-1), cell, state


@builder
def lstm(name):
    sets = [(torch.randn(n, t, 20), torch.randn(1, n, 36).tanh()) for n, t in ((1, 50), (3, 17), (2, 1))]
    axes = {port: {0: "batch", 1: "time"} for port in ("features", "log_probs")}
    axes |= {port: {1: "batch"} for port in ("gru_state", "lstm_cell", "next_gru_state")}
    save(
        name,
        prepare(Recurrent(), *sets[0]),
        sets,
        14,
        axes,
        input_names=["features", "gru_state"],
        output_names=["log_probs", "lstm_cell", "next_gru_state"],
    )


class Ponder(nn.Module):
    """Fold the rows into a state, then refine it until a halting score has added up to `budget`."""

    def __init__(self):
        super().__init__()
        self.read, self.mix = nn.Linear(12, 24), nn.Linear(24, 24)
        self.left, self.right = nn.Linear(24, 24), nn.Linear(24, 24)
        self.halt = nn.Linear(24, 1)

    def forward(self, rows, budget):
        state = torch.zeros(1, 24)
        for index in range(rows.size(0)):
            state = torch.tanh(self.read(rows[index].unsqueeze(0)) + self.mix(state))
        history = state
        spent = torch.zeros(())
        lefts = torch.zeros((), dtype=torch.long)
        while bool(spent < budget):
            if bool(state.sum() > 0):
                state = torch.tanh(self.left(state) - 0.3)
                lefts = lefts + 1
            else:
                state = 0.5 * state + torch.relu(self.right(state))
            spent = spent + torch.sigmoid(self.halt(state)).sum()
            history = torch.cat([history, state], 0)
        return state, history, lefts


@builder
def control_flow(name):
    net = randomize(Ponder())
    sets = [(torch.randn(rows, 12), torch.tensor(budget)) for rows, budget in ((6, 3.2), (1, 0.0), (19, 8.2))]
    for index in (0, 2):
        _, history, lefts = fixture.eager(net, sets[index])
        assert 0 < lefts < len(history) - 1 and abs(history.sum(1)).min() > 0.01, "both branches, no close call"
        rows, budget = sets[index]
        assert all(len(net(rows, budget + nudge)[1]) == len(history) for nudge in (-0.01, 0.01))
    save(
        name,
        script(net),
        sets,
        16,
        {"rows": {0: "rows"}, "history": {0: "steps"}},
        input_names=["rows", "budget"],
        output_names=["state", "history", "lefts"],
        noise_runs=0,
    )


def make_policy():
    return nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4))


@builder
def mlp_tiny(name):
    save(name, randomize(make_policy()), [torch.randn(1, 16) for _ in range(3)], 17)
