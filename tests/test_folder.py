"""A user's own faces, tables as spreadsheets save them, and what every build guarantees."""

import json
import struct
import zlib

import native_formats as native
import numpy as np
import openpyxl
import pytest
from PIL import Image

from data_builders import base
from data_builders import build as building
from gazejax.config import defaults
from gazejax.data import splits
from gazejax.data.dataset import Dataset
from gazejax.errors import GazeError
from gazejax.media import images, tables

SMALL = base.Options(size=32)
FACE = native.FACE[::7, ::7]
CLEAN = "image,subject,pitch_deg,yaw_deg\na/1.png,Ada,1.5,-20.25\na/2.png,Ada,,\nb/1.png,Ben,-3,4\n"


@pytest.fixture
def source(tmp_path):
    for number, name in enumerate(("a/1.png", "a/2.png", "b/1.png")):
        native.save(tmp_path / "faces" / name, np.roll(FACE, 8 * number, 0))
    return tmp_path / "faces"


def built(source, table=None, **options):
    if table is not None:
        (source / "labels.csv").write_text(table, newline="")
    building.build("folder", source, source.parent / "data", SMALL, **options)
    return Dataset("folder", source.parent / "data")


def test_without_a_table_subfolders_are_unlabelled_subjects(source):
    native.save(source / "b" / "._1.png", FACE)
    index = built(source).index
    assert index["subject"].tolist() == ["a", "a", "b"] and not index["has_gaze"].any()


def test_a_clean_table(source):
    index = built(source, CLEAN).index
    assert index["subject"].tolist() == ["Ada", "Ada", "Ben"]
    assert index["has_gaze"].tolist() == [True, False, True]
    np.testing.assert_allclose(np.degrees(index["gaze"][::2]), [[1.5, -20.25], [-3, 4]], rtol=1e-6)


@pytest.mark.parametrize(
    "table",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("20.25", "20,25"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").replace("a/1.png", "./A/1.PNG"),
        "My labels, 2026,,\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        'Yaw (deg), Subject, IMAGE, Pitch_Deg\n4, Ben, b/1.png, -3\n"-20,25", Ada, a/1.png, 1.5',
        CLEAN + CLEAN,
        CLEAN.replace("subject,pitch_deg,yaw_deg", "Participant ID,Pitch (°),gaze_yaw_degrees"),
        CLEAN.replace(",Ada,,", ",ada.,,") + "a/1.png,Ada,,",
        "image,subject\na/1.png,Ada\nb/1.png,Ben\n\ufeffimage,yaw_deg,pitch_deg\nb/1.png,4,-3\n"
        "a/1.png,-20.25,\n./a/1.png,,1.5",
    ],
)
def test_a_spreadsheets_table_gives_the_same_records(table, source):
    expected = built(source, CLEAN).metadata["digest"]
    assert built(source, table).metadata["digest"] == expected


@pytest.mark.parametrize("seed", range(10))
def test_numbers_survive_any_separator_and_decimal_mark(seed, tmp_path):
    rng = np.random.default_rng(seed)
    values, separator = rng.normal(0, 50, (5, 2)).round(rng.integers(0, 6)), rng.choice([*",;\t|"])
    rows = [["image", "a", "b"], *([f"{n}.png", *map(str, row)] for n, row in enumerate(values))]
    mark = rng.choice([".", ","])
    lines = [separator.join(f'"{cell}"'.replace(".", mark) for cell in row) for row in rows]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    _, read = tables.read_table(tmp_path / "t.csv", "image")
    assert [row.numbers(["a", "b"]) for row in read] == values.tolist()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace("_deg", ""), "unit or meaning is not stated"),
        (CLEAN.replace("_deg", "_rad"), "in radians, .* Is the unit right"),
        (
            CLEAN.replace("1.5", ".02").replace("-20.25", "-.3").replace("-3,4", ".1,0"),
            "in degrees,",
        ),
        (CLEAN.replace("-20.25", "-200"), "line 2 has -200 for yaw_deg"),
        (CLEAN.replace("pitch_deg,yaw_deg", "theta,phi"), "the column theta"),
        (CLEAN.replace("pitch_deg,yaw_deg", "v,h"), "the column v,"),
        (CLEAN.replace("yaw_deg", "note"), "one column for each"),
        (CLEAN.replace("image", "file"), "no header with the column 'image'"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has more cells than the header"),
        (CLEAN.replace("-3", "up"), "line 4 has 'up' for pitch_deg"),
        (CLEAN + "b/1.png,Ben,0,0", "line 4 and .* line 5 say different things"),
        (CLEAN + "c/9.png,Cy,0,0", "c/9.png: .*No such file"),
        (CLEAN + "../outside.png,Cy,0,0", "leads out of"),
        (CLEAN + "C:\\outside.png,Cy,0,0", "leads out of"),
        ("image,eye_x,eye_y\na/1.png,1,2", "four eye corners"),
    ],
)
def test_a_table_that_cannot_be_trusted_says_why(table, message, source):
    native.save(source.parent / "outside.png", FACE)
    with pytest.raises(GazeError, match=message):
        built(source, table)


def test_a_path_in_a_datasets_own_label_file_cannot_leave_it(tmp_path):
    native.save(tmp_path / "outside.jpg", native.FRAME)
    name = native.mpii_original(tmp_path / "source", "../../../outside.jpg")
    with pytest.raises(GazeError, match="leads out of"):
        building.build(name, tmp_path / "source", tmp_path / "data")


def test_an_unlisted_picture_is_left_out_where_it_could_be_a_test_subjects(source):
    native.save(source / "a" / "3.png", FACE)
    native.save(source / "b" / "2.png", FACE)
    dataset = built(source, CLEAN.replace("a/2.png,Ada", "a/2.png,Cy"))
    assert dataset.index["subject"].tolist() == ["Ada", "Cy", "Ben", "Ben"]
    assert dataset.metadata["skipped"] == 1


def test_pictures_of_every_kind_come_out_right(tmp_path):
    grey = np.repeat(FACE[..., :1], 3, -1)
    turned = Image.Exif()
    turned[0x0112] = 6
    cases = {
        "grey.png": (Image.fromarray(grey[..., 0]), {}, grey),
        "deep.png": (Image.fromarray(grey[..., 0].astype(np.uint16) * 257), {}, grey),
        "deep.tif": (Image.fromarray(grey[..., 0].astype(np.uint16) * 257), {}, grey),
        "alpha.png": (Image.fromarray(FACE).convert("RGBA"), {}, FACE),
        "turned.png": (Image.fromarray(np.rot90(FACE)), {"exif": turned}, FACE),
    }
    for name, (image, options, expected) in cases.items():
        image.save(tmp_path / name, **options)
        np.testing.assert_array_equal(images.read_image(tmp_path / name), expected, name)


@pytest.mark.parametrize("side", [8000, 60000])
def test_a_huge_picture_is_refused_from_its_header(side, source):
    data = bytearray((source / "a" / "1.png").read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (source / "a" / "1.png").write_bytes(data)
    with pytest.raises(GazeError, match="limit of 50,000,000 pixels"):
        built(source)


def test_corrupt_pictures_are_named_and_skipped_up_to_one_percent(source, capsys):
    for number in range(96):
        native.save(source / "c" / f"{number}.jpg", FACE)
    (source / "c" / "cut.jpg").write_bytes((source / "c" / "0.jpg").read_bytes()[:-150])
    dataset = built(source)
    assert (len(dataset), dataset.metadata["skipped"]) == (99, 1)
    assert "c/cut.jpg" in capsys.readouterr().err
    assert json.loads((dataset.path / "skipped.json").read_text())[0]["source"] == "c/cut.jpg"

    (source / "c" / "text.jpg").write_text("not a picture")
    with pytest.raises(GazeError, match="2 of 101 rows are unreadable"):
        built(source)
    assert len(Dataset("folder", source.parent / "data").images(range(99))) == 99


def test_changed_labels_are_never_reused(source):
    before, after = built(source, CLEAN), built(source, CLEAN.replace("1.5", "2.5"))
    assert np.degrees(after.index["gaze"][0, 0]) == pytest.approx(2.5)
    assert before.metadata["digest"] != after.metadata["digest"]


def test_an_interrupted_build_leaves_nothing(source, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(building, "_write_index", interrupt)
    with pytest.raises(KeyboardInterrupt):
        built(source)
    assert not list((source.parent / "data").iterdir())


def test_records_can_have_another_name_but_not_a_path(source):
    building.build("folder", source, source.parent / "data", SMALL, save_as="lab")
    assert len(Dataset("lab", source.parent / "data").images([0, 1, 2])) == 3
    with pytest.raises(GazeError, match="--name takes"):
        built(source, save_as="../lab")


@pytest.mark.parametrize("beam", [None, []], ids=["processes", "beam"])
def test_workers_give_the_same_records_as_one_process(beam, tmp_path, monkeypatch):
    if beam is not None:
        pytest.importorskip("apache_beam")
    # More than ten shards, of unequal lengths.
    for number in range(2, 13):
        path = tmp_path / "train" / f"subject{number:04d}.h5"
        native.xgaze_file(path, 1 + number // 11, face=native.FACE // number)
    # And an empty one: its only pose is not a number.
    monkeypatch.setattr(building, "MAX_CORRUPT_SHARE", 0.5)
    native.xgaze_file(tmp_path / "train" / "subject0004.h5", head=np.full(2, np.nan))
    building.build("xgaze", tmp_path, tmp_path / "many", SMALL, beam=beam)
    monkeypatch.setattr(base.joblib, "cpu_count", lambda: 1)
    building.build("xgaze", tmp_path, tmp_path / "one", SMALL)
    one, many = (Dataset("xgaze", tmp_path / name) for name in ("one", "many"))
    assert one.metadata == many.metadata and (len(one), one.metadata["skipped"]) == (12, 1)
    np.testing.assert_equal(one.index, many.index)
    np.testing.assert_equal(one.images(range(12)), many.images(range(12)))
    numbers = [int(subject[-2:]) for subject in many.index["subject"]]
    brightness = [face.mean() for face in many.images(range(12))]
    np.testing.assert_allclose(brightness, [(native.FACE // n).mean() for n in numbers], atol=0.4)


def test_renaming_seen_subjects_does_not_make_them_unseen(source):
    seen = splits.add_seen(built(source), np.arange(3), {})
    renamed = built(source, CLEAN)
    with pytest.raises(GazeError, match="trained on a, b, whom the rebuilt"):
        splits.refuse_seen(renamed, splits.split(renamed, defaults.data_for("folder")), seen)


def test_a_workbook_text_and_selects_table_give_the_same_records(source):
    expected = built(source, CLEAN).digest
    (source / "labels.csv").rename(source / "Labels.TXT")
    assert built(source).digest == expected
    (source / "Labels.TXT").write_text("image\tsubject\na/1.png\tAda\nb/1.png\tBen")
    (source / "to_label.csv").write_text(
        "image,pitch_deg,yaw_deg\na/1.png,1.5,-20.25\nb/1.png,-3,4"
    )
    assert built(source).digest == expected
    (source / "to_label.csv").unlink()

    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Gaze")
    rows = [["Our study"], [], ["Image", "Pitch_deg", "Yaw_deg"], ["a/1.png", 1.5, "-20,25"]]
    for row in [*rows, ["b/1.png", -3, 4]]:
        sheet.append(row)
    book.save(source / "labels.xlsx")
    assert built(source).digest == expected
    sheet["B5"], sheet["C5"] = "=-1-2", "=2+2"  # No program has computed these.
    book.save(source / "labels.xlsx")
    with pytest.raises(GazeError, match="row 5 has '=-1-2' for pitch_deg"):
        built(source)
    (source / "labels.xlsx").write_text(CLEAN)
    with pytest.raises(GazeError, match="not an Excel workbook"):
        built(source)


@pytest.mark.parametrize("name", ["labels (1).csv", "a/labels.csv", "labels.ods", "results.csv"])
def test_labels_in_a_table_that_is_not_read_are_refused(name, source):
    (source / name).write_text(CLEAN)
    with pytest.raises(GazeError, match="seems to hold labels"):
        built(source)


def test_few_labels_are_not_lost_among_many_pictures(source):
    for number in range(300):
        native.save(source / "c" / f"{number}.jpg", FACE)
    for table in (CLEAN.replace("_deg", "_rad"), CLEAN.replace("b/1", "b/one")):
        with pytest.raises(GazeError, match=r"unit right|1 of 2 labelled rows"):
            built(source, table)


def test_a_huge_table_is_refused_unread(source):
    for size, message in ((10**9, "limit of 500,000,000 bytes"), (10**8, "a line above the limit")):
        with (source / "labels.csv").open("wb") as file:
            file.truncate(size)
        with pytest.raises(GazeError, match=message):
            built(source)
