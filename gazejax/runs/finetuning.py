"""The config with which a run is fine-tuned."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from gazejax.config import loading
from gazejax.config.defaults import full_name
from gazejax.runs.run import Run


def load(spec: str, overrides: Sequence[str], init: str | None) -> ConfigDict:
    """A supervised config that fits the run `init`: its backbone, input and test subjects.

    A pretraining config stands for its own paper's fine-tuning schedule.
    """
    named = loading.load(spec)
    inherited: dict[str, Any] = {"model.backbone": named.model.backbone}
    if named.method.name != "supervised":
        spec = _schedule_for(named, overrides)
        inherited |= {f"data.{field}": v for field, v in named.data.items() if field != "shots"}
    given = loading.values_of(spec, overrides)
    config = loading.with_fields(spec, inherited | given)
    if init := init or config.init:
        inherited |= {"init": init} | _fields_from(Run.open(init), config)
    return loading.with_fields(spec, inherited | given)


def _schedule_for(pretraining: ConfigDict, overrides: Sequence[str]) -> str:
    preset = pretraining.preset
    if pretraining.method.name in ("swat", "peclr"):
        return f"finetune_swat:{preset}"
    few_labels = loading.load(f"finetune_beca:{preset}", overrides).data.shots
    return f"finetune_beca_few_shot:{preset}" if few_labels else f"finetune_beca:{preset}"


def _fields_from(parent: Run, config: ConfigDict) -> dict[str, Any]:
    model, data = parent.config.model, parent.config.data
    fields = {"model.backbone": model.backbone, "model.input": model.input}
    if config.model.features:
        fields["model.features"] = model.features
    if full_name(config.data.name) in (full_name(data.name), parent.dataset):
        fields["data.size"] = tuple(data.size)
        if data.split != "none":
            fields |= {f"data.{f}": data[f] for f in ("split", "fold", "folds", "test_split")}
    return fields
