import csv
import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from gazejax import cli
from gazejax.config import loading
from gazejax.data import record
from gazejax.errors import GazeError
from gazejax.evaluation.probe import Probe
from gazejax.sweeps import beca_tables, swat_tables, sweep
from gazejax.sweeps.plan import Cell, Training


def stand_in(name, data_dir, as_name, root):
    """Makes the synthetic records appear under a real dataset's name."""
    path = Path(record.dataset_path(as_name, root))
    path.parent.mkdir(parents=True)
    path.symlink_to(record.dataset_path(name, data_dir))


def test_every_run_of_every_table_is_a_valid_config():
    runs = [cell.run for cells in sweep.TABLES.values() for cell in cells]
    runs += [run.init for run in runs if run.init]
    specs = {(f"{run.config}:{run.preset}", *loading.as_flags(run.fields)) for run in runs}
    for spec, *flags in specs:
        assert loading.load(spec, flags).name == spec.partition(":")[0]
    for name, cells in sweep.TABLES.items():
        assert len({(cell.row, cell.column) for cell in cells}) == len(cells), name


def test_the_papers_tables_use_the_papers_head_and_starts():
    of_papers = [c for c in itertools.chain(*(beca_tables.TABLES | swat_tables.TABLES).values())]
    assert {cell.probe.head for cell in of_papers} == {"paper"}
    assert not any(cell.run.init for cell in sweep.TABLES["beca11"])
    assert [c.published for c in sweep.TABLES["beca14"] if c.column == "Pretrained"] == [
        23.25,
        19.4,
        19.4,
    ]


def test_a_list_covers_what_is_built_with_parents_first(data_dir, tmp_path):
    root = tmp_path / "it's my data"
    with pytest.raises(GazeError, match="columbia/face is not built"):
        sweep.Sweep("beca14", tmp_path, str(root))
    stand_in("synthetic", data_dir, "columbia", root)
    alone = sweep.Sweep("beca14", tmp_path, str(root))
    assert len(alone.commands()) == 2 * 5 and "start from ImageNet" in " ".join(alone.notes)

    stand_in("synthetic", data_dir, "xgaze", root)
    lines = sweep.Sweep("beca14", tmp_path, str(root), folds=[3]).commands()
    assert len(lines) == 4 + 1 + 3 and lines[4].startswith("# Stage 2")
    parent, child = shlex.split(lines[2]), shlex.split(lines[5])
    assert parent[-2].replace("--workdir", "--config.init") in child
    assert "--config.data.fold=3" in child and child[-1] == f"--data_dir={root}"


def test_a_sweep_trains_once_and_prints_ours_beside_the_published(
    data_dir, tmp_path, monkeypatch, capsys
):
    fields = {"model.backbone": "tiny", "model.weights": "none", "data.size": (), "steps": 0}
    cells = [
        Cell("a row", "here", 6.12, Training("simclr_resnet18", "synthetic", fields), Probe()),
        Cell("a row", "elsewhere", 5.44, Training("simclr_resnet18", "gaze360"), Probe()),
    ]
    started = []

    monkeypatch.setitem(sweep.TABLES, "small", cells)
    monkeypatch.setattr(sweep, "_run", lambda arguments: started.append(cli.main(arguments)) or 0)
    for suffix in ("csv", "tex"):
        more = ["--seeds", "0", "5", f"--output={tmp_path}/table.{suffix}"]
        where = [f"--workdir={tmp_path}", f"--data_dir={data_dir}"]
        cli.main(["sweep", "small", *where, "--folds", "1", "2", "--json", *more])
        lines = capsys.readouterr().out.splitlines()
    assert len(started) == 4
    here, elsewhere = json.loads(lines[-1])["cells"]
    assert [fold["split"] for fold in here["folds"]] == ["fold 1 of 5", "fold 2 of 5"] * 2
    by_seed = np.reshape([fold["error_deg"] for fold in here["folds"]], (2, 2)).mean(1)
    interval = scipy.stats.t.interval(0.95, 1, by_seed.mean(), scipy.stats.sem(by_seed))
    assert here["seed_interval_deg"] == pytest.approx(np.maximum(interval, 0)) and by_seed.std() > 0
    assert here["error_interval_deg"][0] < by_seed.mean() < here["error_interval_deg"][1]
    with open(tmp_path / "table.csv") as file:
        row = next(csv.DictReader(file))
    assert float(row["error_deg"]) == pytest.approx(by_seed.mean(), abs=1e-3)
    assert f"a row & {by_seed.mean():.2f} $\\pm$" in (tmp_path / "table.tex").read_text()
    assert elsewhere["error_deg"] is None
    assert all(text in lines[2] for text in (f"{here['error_deg']:.2f}", "6.12", "not built"))
