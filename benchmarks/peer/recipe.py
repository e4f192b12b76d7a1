"""The gazejax recipe as a module from views to a loss. Its clusters are given, and not found."""

import timm
import torch
import torch.nn.functional as F
from torch import nn

TARGET, SLOTS = (24, 44), 4096


def map_eigenvalues(function, matrix):
    values, vectors = torch.linalg.eigh(matrix)
    return (vectors * function(values.clamp(min=0))[..., None, :]) @ vectors.mT


def inverse_root(matrix):
    return map_eigenvalues(lambda variance: (variance + 1e-3).rsqrt(), matrix)


def gain_correction(variance):
    s = 0.5 * (variance + 1e-3).log()
    return (-s * (-((s / 0.5) ** 2)).exp()).exp()


def match(first, second, c=1):
    """Within each group, each of `first` must be nearest to its own of `second`."""
    first, second = first.flatten(2), second.flatten(2)
    logits = (2 * first @ second.mT - second.square().sum(2)[:, None]) / c
    return -logits.log_softmax(2).diagonal(0, 1, 2).mean()


class Recipe(nn.Module):
    def __init__(self, config, size):
        super().__init__()
        self.options = config["method"]
        self.backbone = timm.create_model("resnet18", num_classes=0)
        self.backbone.layer4 = nn.Identity()
        self.bottleneck, self.student = nn.Linear(256, 4), nn.Linear(256, 4)
        self.slide = nn.Linear(4, 8, bias=False)
        self.centre = nn.Parameter(0.2 * torch.randn(8))
        self.log_radius = nn.Parameter(torch.full((8,), -1.2))
        self.shade = nn.Parameter(0.1 * torch.randn(4))
        self.mask = nn.Parameter(torch.zeros(4, *TARGET))
        self.mask_by_appearance = nn.Parameter(torch.zeros(4, *TARGET))
        constants = {
            "mean": torch.tensor([0.485, 0.456, 0.406])[:, None, None],
            "std": torch.tensor([0.229, 0.224, 0.225])[:, None, None],
            "signs": torch.tensor([[1.0, 1, 1, 1], [1, 1, -1, -1]]),
            "parity": torch.block_diag(torch.ones(2, 2), torch.ones(2, 2)),
            "moments": torch.zeros(SLOTS, 5, 5),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)

    def decode(self, z, appearance):
        centres, radii = self.centre + self.slide(z), self.log_radius.exp()
        profiles = []
        for length, centre, radius in zip(
            TARGET, centres.chunk(2, -1), radii.chunk(2), strict=True
        ):
            pixels = (2 * torch.arange(length, device=z.device) - length + 1) / TARGET[1]
            profiles.append((-0.5 * ((pixels - centre[..., None]) / radius[:, None]) ** 2).exp())
        masks = self.shade[:, None, None] + self.mask
        masks = masks + self.mask_by_appearance * appearance[..., None, :, :]
        return 3 * (profiles[0][..., None] * profiles[1][..., None, :] * masks).sum(-3)

    @torch.no_grad()
    def align(self, z, slot):
        extended, identity = F.pad(z, (1, 0), value=1), torch.eye(4, device=z.device)
        self.moments.mul_(1 - 1 / 200).index_add_(0, slot, extended[:, :, None] * extended[:, None])
        counts, sums = self.moments[:, :1, :1], self.moments[:, :1, 1:]
        means, weights = sums / counts.clamp(min=1e-6), counts / counts.sum()
        scatters = (self.moments[:, 1:, 1:] - sums.mT * means) * self.parity
        shared = inverse_root(scatters.sum(0) / counts.sum())
        covariance = (shared @ scatters[slot] @ shared + 4 * identity) / (counts[slot] + 4)
        deviations = (
            (z[:, None] - means[slot]) @ shared @ map_eigenvalues(gain_correction, covariance)
        )
        even, odd = (means @ shared).chunk(2, -1)
        even = even - (weights * even).sum(0)
        kept = map_eigenvalues(
            lambda v: (v / 0.4 - 1).clamp(0, 1), (weights * even.mT * even).sum(0)
        )
        offsets = torch.cat([even @ kept, odd], -1)
        between = (weights * offsets.mT * offsets).sum(0) * self.parity
        return ((deviations + offsets[slot]) @ inverse_root(identity + between))[:, 0]

    def forward(self, halves, eyes, corners):
        """`halves` holds every left half, then every flipped right one."""
        pooled = self.backbone((halves - self.mean) / self.std).float()
        with torch.autocast("cuda" if pooled.is_cuda else "cpu", enabled=False):
            options, pooled = self.options, torch.stack(pooled.chunk(2), 1)

            def grouped(x):
                return x.unflatten(0, (-1, options["group"]))

            estimates = self.bottleneck(pooled) * self.signs
            even, odd = estimates.mean(1).chunk(2, -1)
            z = torch.cat(
                [p * (p.square().mean() + 1e-6).rsqrt() for p in (even - even.mean(0), odd)], -1
            )

            grey = 0.299 * eyes[:, 0] + 0.587 * eyes[:, 1] + 0.114 * eyes[:, 2]
            left, right = grey.unflatten(1, (2, 36))[..., 6:-6, 8:-8].unbind(1)
            eyes = torch.stack([left, right.flip(2)], 1)
            deviation, mean = torch.std_mean(eyes, (2, 3), correction=0, keepdim=True)
            eyes = grouped((eyes - mean) / (deviation + 0.01))
            appearance = eyes.mean(1, keepdim=True)
            decoded = self.decode(grouped(z[:, None] * self.signs), appearance)
            decoded, eyes = decoded - decoded.mean(1, keepdim=True), eyes - appearance

            left, right = map(grouped, estimates.unbind(1))
            widths = (corners[:, 1::2, 0] - corners[:, 0::2, 0]).abs().clamp(min=1 / 1.5)
            ratio = (widths[:, 0] / widths[:, 1]).log()
            cluster = torch.arange(len(z), device=z.device) // options["group"]
            learned = (self.student(pooled) * self.signs).mean(1)
            terms = {
                "info_mse": match(decoded, eyes, eyes.square().sum((2, 3, 4)).mean() + 1e-3),
                "halves": (match(left, right) + match(right, left)) / 2,
                "turn": F.mse_loss(z[:, -1], ratio * (ratio.square().mean() + 0.03**2).rsqrt()),
                "align": F.l1_loss(learned, self.align(z, cluster)),
            }
            return sum(options[name] * value for name, value in terms.items())
