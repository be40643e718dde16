"""YOLO11 through Ultralytics' own exporter, with dynamic batch, height and width."""

import os

# Otherwise Ultralytics reports usage, and installs packages of its own accord.
os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"

import zoo
from ultralytics import YOLO

if __name__ == "__main__":
    folder = zoo.start(__doc__) / "yolo"
    untrained = YOLO("yolo11n.yaml")
    # A checkpoint keeps its weights as float16, so the expected outputs must come from rounded ones.
    network = zoo.randomized(untrained.model).half().float()
    samples = zoo.noise((1, 3, 64, 64), (2, 3, 96, 160), (1, 3, 128, 32))
    zoo.save_data_sets(folder, lambda images: network(images)[0], samples)
    untrained.save(folder / "model.pt")
    YOLO(folder / "model.pt").export(format="onnx", dynamic=True, imgsz=64, simplify=False)
