"""Writes timm_features.npz, which test_models.py compares gazejax with.

It needs torch, timm and transformers, which gazejax does not:
`python tests/timm_reference.py`.
"""

from pathlib import Path

import numpy as np

FEATURES_FILE = Path(__file__).with_name("timm_features.npz")
MODELS = {
    "resnet18": "resnet18.tv_in1k",
    "resnet50": "resnet50.tv_in1k",
    "vit_tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
SIZES = [(224, 224), (64, 128), (72, 60)]
LARGER = {name: f"{name}_patch16_224.augreg_in21k_ft_in1k" for name in ("vit_small", "vit_base")}
# DINOv2 is compared at its own size, since transformers resamples positions in another way.
CASES = [(name, size) for name in MODELS for size in SIZES]
CASES += [*((name, (72, 60)) for name in LARGER), ("dinov2_small", (518, 518))]


def picture(size):
    """Waves of several lengths, in [0, 1], with no random generator that could change."""
    y, x, channel = np.indices((*size, 3))
    waves = np.sin(x / 9 + channel) * np.cos(y / 13) + 0.3 * np.sin(x * y / 50 + 2 * channel)
    return np.float32(0.5 + waves / 2.6)[None]


if __name__ == "__main__":
    import timm
    import torch
    import transformers

    features = {}
    for backbone, size in CASES:
        if backbone == "dinov2_small":
            dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
            mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
        else:
            name = (MODELS | LARGER)[backbone]
            any_size = {"dynamic_img_size": True, "dynamic_img_pad": True} if "vit" in name else {}
            model = timm.create_model(name, pretrained=True, num_classes=0, **any_size).eval()
            mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        images = torch.from_numpy(np.float32((picture(size) - mean) / std)).permute(0, 3, 1, 2)
        output = dino(images).pooler_output if backbone == "dinov2_small" else model(images)
        features[f"{backbone} {size}"] = output.detach().numpy()
    np.savez_compressed(FEATURES_FILE, **features)
