"""MobileViTv2 from `timm`, unchanged, with dynamic batch, height and width."""

import timm
import zoo

if __name__ == "__main__":
    zoo.export(
        zoo.start(__doc__) / "timm_mobilevitv2",
        zoo.randomized(timm.create_model("mobilevitv2_050", num_classes=10)),
        # A block resizes only a feature map of an odd size. With 32 × an even number + 1, all three blocks do.
        zoo.noise((2, 3, 65, 129), (1, 3, 64, 128), (1, 3, 75, 50)),
        inputs={"image": {0: "batch", 2: "height", 3: "width"}},
        outputs=["logits"],
    )
