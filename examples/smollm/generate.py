"""Continue a text with SmolLM2-135M: write it as ONNX, compile it with 8-bit weights, and call it from C."""

import argparse
import json
import os
import subprocess
from pathlib import Path

# ONNX Runtime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from llama import Llama
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
HERE = Path(__file__).resolve().parent
# What 8-bit weights may do to the logarithm of a token's probability, on average.
MOST_MEAN_ERROR = 0.15


def write_model(path: Path) -> None:
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    weights = Path(hf_hub_download(REPOSITORY, "model.safetensors"))
    onnx.save(Llama(config, weights).model(), path)


def build(model: Path, aotc: str) -> Path:
    """Compiles the model and links it into a program beside it, whose path it returns."""
    out = model.parent
    flags = ["--state=past_key_values.*=present.*", "--weights=int8", "--slice=logits[:,-1]"]
    subprocess.run([aotc, model, *flags, "-o", out / "libmodel.so"], check=True)
    program = out / "generate"
    link = [f"-L{out}", "-lmodel", "-lm", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", "-O2", HERE / "generate.c", "-I", out, "-o", program, *link], check=True)
    return program


def scores_of_onnxruntime(model: Path, prompt: list[int], tokens: list[int]) -> NDArray[np.float64]:
    """The logarithm of each token's probability after those before it, with the weights in float32."""
    session = onnxruntime.InferenceSession(model)
    pasts = [port for port in session.get_inputs() if port.name.startswith("past_key_values.")]
    cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in pasts}
    ids = np.array([prompt + tokens[:-1]])
    (logits,) = session.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids)} | cache)
    logits = logits[0, -len(tokens) :].astype(np.float64)
    return np.asarray(logits[range(len(tokens)), tokens] - np.logaddexp.reduce(logits, axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", help="the text to continue")
    parser.add_argument("out", type=Path, help="where to write the model, the library and the program")
    parser.add_argument("--tokens", type=int, default=40, help="the most to add (default: 40)")
    parser.add_argument("--seed", type=int, default=1, help="of the sampling (default: 1)")
    parser.add_argument("--aotc", default="aotc", help="the compiler (default: the one on the PATH)")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or options.tokens < 1:
        parser.error("there must be a prompt, and a token to add")
    options.out.mkdir(parents=True, exist_ok=True)

    model = options.out.resolve() / "model.onnx"
    write_model(model)
    program = build(model, options.aotc)
    arguments = map(str, [options.seed, options.tokens, *prompt])
    ended = subprocess.run([program, *arguments], stdout=subprocess.PIPE, check=False)
    if ended.returncode:
        raise SystemExit(ended.returncode)
    words = ended.stdout.split()
    tokens = list(map(int, words[::2]))
    print(tokenizer.decode(prompt + tokens))

    error = np.abs(scores_of_onnxruntime(model, prompt, tokens) - list(map(float, words[1::2]))).mean()
    print(f"ONNX Runtime's log-probabilities in float32 differ by {error:.3f} on average.")
    if not error <= MOST_MEAN_ERROR:
        raise SystemExit("That is more than quantizing explains.")


if __name__ == "__main__":
    main()
