"""Views as the papers' users make them: torchvision, one picture at a time, in worker processes."""

import math
import random

import torch
import torchvision.transforms.v2.functional as TF
from PIL import Image
from torchvision.transforms import v2

to_float = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()])


def jitter(strength):
    distort = v2.ColorJitter(strength, strength, strength, strength / 4)
    return v2.Compose([v2.RandomApply([distort], 0.8), v2.RandomGrayscale(0.2)])


def eyes(face, corners, width):
    patches = []
    for left, right in corners.reshape(2, 2, 2):
        (x, y), half = (left + right) / 2 + 0.5, max(width / 2 * abs(right[0] - left[0]), 1)
        box = (x - half, y - 0.6 * half, x + half, y + 0.6 * half)
        patches.append(to_float(face.crop(box).resize((60, 36), Image.Resampling.BILINEAR)))
    return torch.cat(patches, 1)


def swat_view(face, p, colour):
    def chosen(name):
        return random.random() < p[name]

    if chosen("sobel"):
        slope = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
        luma = TF.pad(to_float(face.convert("L")), [1], padding_mode="reflect")
        edges = torch.nn.functional.conv2d(luma, torch.stack([slope, slope.T])[:, None])
        image = edges.square().sum(0).sqrt().clamp(max=1).repeat(3, 1, 1)
    else:
        face = v2.GaussianBlur(13)(face) if chosen("blur") else face
        image = to_float(colour(face) if chosen("colour") else face)
        image = TF.gaussian_noise(image, sigma=30 / 255) if chosen("noise") else image
    sign = -1 if chosen("flip") else 1
    angle = random.uniform(-45, 45) if chosen("rotate") else 0
    scale = random.uniform(0.7, 1.4) if chosen("scale") else 1
    image = TF.hflip(image) if sign < 0 else image
    if angle or scale != 1:
        image = TF.affine(image, -angle, [0, 0], scale, [0, 0], v2.InterpolationMode.BILINEAR)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return image, torch.tensor([[sign * cos, sin], [-sign * sin, cos]])


def half(face, options, colour):
    width, height = face.size
    shift = [options["shift"] * width * random.uniform(-1, 1) for _ in range(2)]
    scale = 1 + options["scale"] * random.uniform(-1, 1)
    left = TF.affine(
        face.crop((0, 0, width // 2, height)),
        0,
        shift,
        scale,
        [0, 0],
        v2.InterpolationMode.BILINEAR,
    )
    return to_float(
        colour(TF.adjust_gamma(left, math.exp(options["jitter"] * random.uniform(-1, 1))))
    )


class Samples(torch.utils.data.Dataset):
    """Both views, and the eyes or both turns."""

    def __init__(self, dataset, options):
        self.dataset, self.options, self.colour = dataset, options, jitter(options["jitter"])

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, row):
        face = Image.fromarray(self.dataset.images([row])[0])
        corners = self.dataset.index["eye_corners"][row].astype(float)
        if self.options["name"] == "gazejax":
            halves = [half(side, self.options, self.colour) for side in (face, TF.hflip(face))]
            return halves, [eyes(face, corners, 1.5)], [torch.tensor(corners).float()]
        if self.options["name"] == "beca":
            views = [to_float(self.colour(face)) for _ in range(2)]
            return views, [eyes(face, corners, self.options["eye_width"])]
        made = [
            swat_view(face, self.options["p"] | {no: 0}, self.colour) for no in ("flip", "sobel")
        ]
        return [view for view, _ in made], [turn for _, turn in made]
