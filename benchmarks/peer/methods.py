"""BeCa-InfoMSE and SwAT as modules from views to a loss. Parameters are named as gazejax's."""

import timm
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block
from torch import nn

from .recipe import Recipe

EYES = (72, 60)


class Encoder(nn.Module):
    def __init__(self, model, size):
        super().__init__()
        vit = model["backbone"] == "vit_tiny"
        name, options = (
            ("vit_tiny_patch16_224", {"img_size": size}) if vit else (model["backbone"], {})
        )
        self.backbone = timm.create_model(name, num_classes=0, **options)
        width, self.features = (
            self.backbone.num_features,
            model["features"] or self.backbone.num_features,
        )
        self.bottleneck = nn.Linear(width, self.features) if model["features"] else nn.Identity()
        statistics = (
            ([0.5] * 3, [0.5] * 3) if vit else ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        )
        for name, values in zip(("mean", "std"), statistics, strict=True):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, images):
        return self.bottleneck(self.backbone((images - self.mean) / self.std))


class ConvDecoder(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.expand, self.ups, self.norms = (
            nn.Linear(features, 512),
            nn.ModuleList(),
            nn.ModuleList(),
        )
        for i in range(7):
            extra = [1 - -(-side // 2 ** (6 - i)) % 2 for side in EYES]
            self.ups.append(nn.ConvTranspose2d(512 >> i, 256 >> i, 3, 2, 1, extra, bias=False))
            self.norms.append(nn.BatchNorm2d(256 >> i))
        self.to_rgb = nn.Conv2d(4, 3, 3, padding=1)

    def forward(self, z):
        x = self.expand(z)[..., None, None]
        for up, norm in zip(self.ups, self.norms, strict=True):
            x = F.leaky_relu(norm(up(x)), 0.2)
        return self.to_rgb(x).float().sigmoid()


class TransformerDecoder(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.expand, self.to_pixels = nn.Linear(features, 192), nn.Linear(192, 12 * 12 * 3)
        norm = lambda width, **kw: nn.LayerNorm(width, eps=1e-6, **kw)  # noqa: E731
        self.blocks = nn.Sequential(
            *(Block(192, 3, qkv_bias=True, norm_layer=norm) for _ in range(4))
        )
        self.norm = norm(192)
        grid = torch.cartesian_prod(torch.arange(6.0), torch.arange(5.0))
        phases = grid[..., None] * 10000 ** -(torch.arange(48) / 48)
        codes = torch.cat([phases.sin(), phases.cos()], -1).flatten(1)
        self.register_buffer("codes", codes, persistent=False)

    def forward(self, z):
        pixels = self.to_pixels(self.norm(self.blocks(self.expand(z)[:, None] + self.codes)))
        return (
            pixels.float()
            .reshape(-1, 6, 5, 12, 12, 3)
            .permute(0, 5, 1, 3, 2, 4)
            .reshape(-1, 3, *EYES)
            .sigmoid()
        )


def equalize(eyes):
    """Each of the two patches in grey, with each pixel as the share of its patch that is darker."""
    red, green, blue = eyes.unbind(1)
    levels = (255 * (0.299 * red + 0.587 * green + 0.114 * blue)).round().long()
    levels = levels.reshape(2 * len(eyes), -1)
    counts = eyes.new_zeros(len(levels), 256).scatter_add(1, levels, eyes.new_ones(levels.shape))
    shares = (counts.cumsum(1) - counts / 2) / levels.shape[1]
    return shares.gather(1, levels).reshape(len(eyes), 1, *EYES).expand_as(eyes)


class BeCaInfoMSE(nn.Module):
    def __init__(self, config, size):
        super().__init__()
        self.options, self.encoder = config["method"], Encoder(config["model"], size)
        self.projection = nn.Linear(self.encoder.features, 128)
        decoder = TransformerDecoder if config["model"]["backbone"] == "vit_tiny" else ConvDecoder
        self.decoder = decoder(self.encoder.features)

    def forward(self, views, eyes):
        """`views` holds every first view, then every second."""
        z, count = self.encoder(views), len(eyes)
        projected, decoded = self.projection(z).float(), self.decoder(z)
        with torch.autocast("cuda" if z.is_cuda else "cpu", enabled=False):
            own = torch.arange(2 * count, device=z.device)
            unit = F.normalize(projected)
            logits = (unit @ unit.T / self.options["temperature"]).masked_fill(
                own[:, None] == own, -torch.inf
            )
            eyes = equalize(eyes)
            centre = eyes.mean(0)
            c = self.options["c"] * (eyes.var(0, correction=0) + 1e-4).sum() / 500
            decoded, eyes = (decoded - centre).flatten(1), (eyes - centre).flatten(1)
            nearness = (2 * decoded @ eyes.T - eyes.square().sum(1)) / c
            info_mse = 300 * F.cross_entropy(nearness, own % count)
            return F.cross_entropy(logits, own.roll(count)) + self.options["beta"] * info_mse


class SwAT(nn.Module):
    def __init__(self, config, size):
        super().__init__()
        self.options, self.encoder = config["method"], Encoder(config["model"], size)
        hidden, outputs = self.options["hidden"], self.options["outputs"]
        self.hidden = nn.Linear(self.encoder.features, hidden, bias=False)
        self.norm, self.output = nn.BatchNorm1d(hidden), nn.Linear(hidden, outputs)
        self.prototypes = nn.Parameter(
            F.normalize(torch.randn(self.options["prototypes"], outputs))
        )

    def forward(self, views, turns):
        z = self.output(self.norm(self.hidden(self.encoder(views))).relu()).float()
        with torch.autocast("cuda" if z.is_cuda else "cpu", enabled=False):
            first, second = turns.chunk(2)
            points = (second @ first).repeat(2, 1, 1) @ turns.mT @ z.reshape(len(z), 2, -1)
            scores = (F.normalize(points.flatten(1)) @ self.prototypes.T).unflatten(0, (2, -1))
            codes = scores.detach() / self.options["epsilon"]
            for _ in range(self.options["iterations"]):
                codes = codes.log_softmax(1).log_softmax(2)
            predicted = (scores / self.options["temperature"]).log_softmax(2)
            return -(codes.exp().flip(0) * predicted).sum(2).mean()


def create(config, size):
    return {"beca": BeCaInfoMSE, "swat": SwAT, "gazejax": Recipe}[config["method"]["name"]](
        config, size
    )


class Lars(torch.optim.SGD):
    """SwAV's: decay and the trust ratio, then momentum."""

    def __init__(self, parameters, lr, decay, fused):
        super().__init__(parameters, lr, momentum=0.9, fused=fused)
        self.decay = decay

    @torch.no_grad()
    def step(self):
        weights = self.param_groups[0]["params"]
        gradients = [weight.grad for weight in weights]
        torch._foreach_add_(gradients, weights, alpha=self.decay)
        sizes, slopes = (torch.stack(torch._foreach_norm(each)) for each in (weights, gradients))
        trust = torch.where(sizes * slopes > 0, 0.001 * sizes / slopes, 1)
        torch._foreach_mul_(gradients, trust.unbind())
        super().step()
