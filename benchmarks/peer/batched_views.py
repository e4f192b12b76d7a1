"""Views as an expert makes them: a whole batch at once, on the device, with a draw a picture."""

import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as TF


def _uniform(x, low=0.0, high=1.0):
    return low + (high - low) * torch.rand(len(x), 1, 1, 1, device=x.device)


def _hue(x, turns):
    red, green, blue = x.split(1, 1)
    high = x.amax(1, keepdim=True)
    chroma = high - x.amin(1, keepdim=True)
    others = torch.where(high == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(high == red, green - blue, others) / chroma.clamp(min=1e-8)
    sector = (sixths + 6 * turns + torch.arange(5, 0, -2, device=x.device)[:, None, None]) % 6
    return high - chroma * torch.minimum(sector, 4 - sector).clamp(0, 1)


def jitter(x, strength):
    on = _uniform(x) < 0.8
    brightness, contrast, saturation, hue = (
        on * _uniform(x, -strength, strength) for _ in range(4)
    )
    x = (x * (1 + brightness)).clamp(0, 1)
    x = (x + contrast * (x - TF.rgb_to_grayscale(x).mean((2, 3), keepdim=True))).clamp(0, 1)
    x = _hue((x + saturation * (x - TF.rgb_to_grayscale(x))).clamp(0, 1), hue / 4)
    return torch.where(_uniform(x) < 0.2, TF.rgb_to_grayscale(x), x)


def _eyes(x, corners, width):
    left, right = corners[:, 0::2], corners[:, 1::2]
    step = width * (right - left)[..., :1].abs() / 60
    axes = (torch.arange(n, device=x.device) - (n - 1) / 2 for n in (60, 36))
    offsets = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1)
    pixels = ((left + right) / 2)[:, :, None, None] + step[:, :, None, None] * offsets
    grid = (2 * pixels.flatten(1, 2) + 1) / x.shape[-1] - 1
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def _filter(x, taps, axis):
    radius = len(taps) // 2
    x = F.pad(x, (radius, radius, 0, 0) if axis == 3 else (0, 0, radius, radius), mode="reflect")
    return sum(tap * x.narrow(axis, k, x.shape[axis] - 2 * radius) for k, tap in enumerate(taps))


def _swat_view(clean, p, strength):
    def sometimes(name, changed, x):
        return torch.where(_uniform(clean) < p[name], changed, x)

    offsets = torch.arange(-6, 7, device=clean.device)[:, None, None, None, None]
    taps = (-0.5 * (offsets / _uniform(clean, 0.1, 2)) ** 2).softmax(0)
    x = sometimes("blur", _filter(_filter(clean, taps, 2), taps, 3), clean)
    x = sometimes("colour", jitter(x, strength), x)
    x = sometimes("noise", (x + 30 / 255 * torch.randn_like(x)).clamp(0, 1), x)
    if p["sobel"]:
        luma = TF.rgb_to_grayscale(clean)
        down, across = (_filter(_filter(luma, (-1, 0, 1), a), (1, 2, 1), 5 - a) for a in (2, 3))
        x = sometimes("sobel", torch.hypot(down, across).clamp(max=1), x)
    sign = sometimes("flip", -1.0, 1.0)
    angle = sometimes("rotate", _uniform(x, -torch.pi / 4, torch.pi / 4), 0)
    scale = sometimes("scale", _uniform(x, 0.7, 1.4), 1)
    entries = [sign * angle.cos(), angle.sin(), -sign * angle.sin(), angle.cos()]
    turn = torch.cat(entries, 1).reshape(-1, 2, 2)
    grid = F.affine_grid(F.pad(turn.mT / scale[:, 0], (0, 1)), x.shape, align_corners=False)
    return F.grid_sample(x, grid, align_corners=False), turn


def _halves(x, options):
    """Every left half, then every flipped right one, each moved, scaled and recoloured alone."""
    height, width = x.shape[2:]
    x = torch.cat([x, x.flip(3)])
    scale = 1 + options["scale"] * _uniform(x, -1)[:, 0]
    across, down = (2 * options["shift"] * _uniform(x, -1)[:, 0] for _ in range(2))
    zero = torch.zeros_like(scale)
    entries = [scale / 2, zero, across - 0.5, zero, scale, down * width / height]
    size = (len(x), 3, height, width // 2)
    grid = F.affine_grid(torch.cat(entries, 1).reshape(-1, 2, 3), size, align_corners=False)
    x = F.grid_sample(x, grid, padding_mode="border", align_corners=False)
    return jitter(
        x.clamp(min=1e-3) ** (options["jitter"] * _uniform(x, -1)).exp(), options["jitter"]
    )


def make(faces, corners, options):
    """uint8 (N, H, W, 3) faces -> a method's arguments."""
    x = faces.permute(0, 3, 1, 2).float() / 255
    if options["name"] == "gazejax":
        return _halves(x, options), _eyes(x, corners, 1.5), corners
    if options["name"] == "beca":
        eyes = _eyes(x, corners, options["eye_width"])
        return jitter(torch.cat([x, x]), options["jitter"]), eyes
    made = [_swat_view(x, options["p"] | {no: 0}, options["jitter"]) for no in ("flip", "sobel")]
    return torch.cat([view for view, _ in made]), torch.cat([turn for _, turn in made])
