"""SCUNet and SwinIR from `spandrel`, unchanged, for an image of any size."""

import zoo
from spandrel.architectures.SCUNet import SCUNet
from spandrel.architectures.SwinIR import SwinIR

if __name__ == "__main__":
    out = zoo.start(__doc__)
    inputs = {"image": {2: "height", 3: "width"}}
    # Both pad only if they must, so the example, which comes first, has to need it. The second size needs none.
    samples = zoo.noise((1, 3, 70, 83), (1, 3, 64, 128), (1, 3, 41, 57))
    scunet = SCUNet(config=[2, 0, 0, 1, 0, 0, 0])
    zoo.trace(out / "scunet", zoo.randomized(scunet), samples, inputs, ["restored"])
    swinir = SwinIR(embed_dim=24, depths=[2], num_heads=[2], window_size=8, upscale=2, upsampler="pixelshuffledirect")
    zoo.trace(out / "swinir", zoo.randomized(swinir), samples, inputs, ["restored"])
