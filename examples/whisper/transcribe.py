"""Transcribe English speech with Whisper tiny: compile its encoder and decoder to one library, and call it from C."""

import argparse
import json
import os
import subprocess
import wave
from pathlib import Path

# ONNX Runtime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

REPOSITORY = "Xenova/whisper-tiny"
HERE = Path(__file__).resolve().parent
RATE = 16000
WINDOW = 400
HOP = 160
BANDS = 80
FRAMES = 3000
# As in transcribe.c.
PROMPT = [50258, 50259, 50359, 50363]
END_OF_TEXT = 50257
MOST_TOKENS = 224
BEAMS = 4


def read_sound(path: Path) -> NDArray[np.float64]:
    """The first 30 seconds of a 16-bit WAV file, as one channel at Whisper's rate."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} must have 16-bit samples")
        rate = file.getframerate()
        channels = np.frombuffer(file.readframes(30 * rate), "<i2").reshape(-1, file.getnchannels())
    times = np.arange(FRAMES * HOP) / RATE
    return np.asarray(np.interp(times, np.arange(len(channels)) / rate, channels.mean(axis=1) / 32768, right=0))


def mel_filters() -> NDArray[np.float64]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    frequencies = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(frequencies, each, [0, 2 / (each[2] - each[0]), 0]) for each in corners])


def spectrogram(sound: NDArray[np.float64]) -> NDArray[np.float32]:
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(sound, WINDOW // 2, "reflect"), WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    levels = np.log10(np.maximum(mel_filters() @ power.T, 1e-10))
    return np.asarray((np.maximum(levels, levels.max() - 8) + 4) / 4, np.float32)


def build(encoder: str, decoder: str, out: Path, aotc: str) -> Path:
    """Compiles both models to one library and links it into a program, whose path it returns."""
    flags = [
        f"--input-shape=input_features=1x{BANDS}x{FRAMES}",
        # Without the attention weights, which the file also gives.
        "--to=last_hidden_state",
        "--state=encoder_hidden_states=last_hidden_state",
        "--state=past_key_values.*=present.*",
        "--slice=logits[:,-1]",
        "--prefix=whisper",
    ]
    subprocess.run([aotc, f"encoder={encoder}", f"decoder={decoder}", *flags, "-o", out / "libwhisper.so"], check=True)
    program = out / "transcribe"
    link = [f"-L{out}", "-lwhisper", "-lm", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(["cc", "-O2", HERE / "transcribe.c", "-I", out, "-o", program, *link], check=True)
    return program


def text_of(tokens: list[int]) -> str:
    """The vocabulary spells bytes as letters: one that prints as itself, and the others from U+0100 on."""
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printing]
    bytes_by_letter = {chr(byte): byte for byte in printing} | {chr(256 + at): byte for at, byte in enumerate(others)}
    tokenizer = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_bytes())
    pieces = {token: piece for piece, token in tokenizer["model"]["vocab"].items()}
    return bytes(bytes_by_letter[letter] for token in tokens for letter in pieces[token]).decode(errors="replace")


def tokens_of_onnxruntime(encoder: str, decoder: str, features: NDArray[np.float32]) -> list[int]:
    """The same search, with the caches carried by hand."""
    (sound,) = onnxruntime.InferenceSession(encoder).run(["last_hidden_state"], {"input_features": features[None]})
    session = onnxruntime.InferenceSession(decoder)
    pasts = [port.name for port in session.get_inputs() if port.name.startswith("past_key_values.")]
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    cache = {name: np.zeros((1, 6, 0, 64), np.float32) for name in pasts}
    beams: list[tuple[float, list[int]]] = [(0, [])]
    ended: list[tuple[float, list[int]]] = []
    while beams:
        ids = np.array([tokens[-1:] or PROMPT for _, tokens in beams])
        inputs = {"input_ids": ids, "use_cache_branch": np.array([bool(beams[0][1])])}
        logits, *presents = session.run(wanted, inputs | cache | {"encoder_hidden_states": sound.repeat(len(ids), 0)})
        cache |= {name: present for name, present in zip(pasts, presents, strict=True) if present.size}
        logits = logits[:, -1, : END_OF_TEXT + 1].astype(np.float64)
        scores = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True) + [[score] for score, _ in beams]
        alive, parents = [], []
        for position in np.argsort(-scores, axis=None)[: BEAMS - len(ended)]:
            parent, token = divmod(int(position), END_OF_TEXT + 1)
            beam = (scores[parent, token], [*beams[parent][1], token])
            if token == END_OF_TEXT or len(beam[1]) == MOST_TOKENS:
                ended.append(beam)
            else:
                alive.append(beam)
                parents.append(parent)
        beams = alive
        cache = {name: value[parents] for name, value in cache.items()}
    _, tokens = max(ended, key=lambda beam: beam[0] / len(beam[1]))
    return [token for token in tokens if token != END_OF_TEXT]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sound", type=Path, help="a 16-bit WAV file")
    parser.add_argument("out", type=Path, help="where to write the library and the program")
    parser.add_argument("--aotc", default="aotc", help="the compiler (default: the one on the PATH)")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    features = spectrogram(read_sound(options.sound))
    encoder = hf_hub_download(REPOSITORY, "onnx/encoder_model.onnx")
    decoder = hf_hub_download(REPOSITORY, "onnx/decoder_model_merged.onnx")
    program = build(encoder, decoder, options.out.resolve(), options.aotc)
    tokens = list(map(int, subprocess.check_output([program], input=features.tobytes()).split()))
    print(text_of(tokens).strip())

    if tokens != tokens_of_onnxruntime(encoder, decoder, features):
        raise SystemExit("ONNX Runtime gives other tokens.")
    print("ONNX Runtime agrees.")


if __name__ == "__main__":
    main()
