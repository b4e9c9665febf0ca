"""The pictures here are simulated: green discs, on which each class has spots of its own colour."""

import json
import shutil
import zipfile
from collections import defaultdict
from uuid import UUID

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from benchmarks import leaves
from benchmarks.pictures.files import PictureError, pictures_by_folder, pictures_in, read_colour
from benchmarks.pictures.leaf_pictures import prepared, region_of_interest, split
from benchmarks.pictures.leaf_training import (
    classify,
    filtered,
    generated,
    labelled,
    train_classifier,
)

SPOTS = {"healthy": None, "rust": (230, 120, 20), "scab | new": (20, 20, 60)}


def leaf(random, spots):
    picture = Image.new("RGB", (96, 96), (170, 160, 175))
    draw = ImageDraw.Draw(picture)
    for _ in range(4):
        draw.circle(tuple(random.uniform(28, 68, 2)), random.uniform(12, 24), (40, 130, 50))
    for _ in range(12 if spots else 0):
        draw.circle(tuple(random.uniform(25, 70, 2)), 5, spots)
    return picture


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("leaves"), np.random.default_rng(0)
    for (name, spots), count in zip(SPOTS.items(), (60, 30, 20), strict=True):
        (root / name).mkdir()
        for number in range(count):
            leaf(random, spots).save(root / name / f"{number}.png")
    return root


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 64, 64, 3), dtype=np.uint8)


def test_every_arm_learns_the_classes_and_its_model_labels_new_pictures(
    folder, tmp_path, capsys, in_one_process
):
    leaves.main(f"--data {folder} --out {tmp_path} --seeds 1 --steps 30 --gan-steps 30".split())
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert set(scores) == {f"{x}-{arm}" for x in ("all", "few") for arm in leaves.ARMS}
    assert min(scores.values()) > 0.8, "always naming the largest class scores 0.55"
    assert Image.open(tmp_path / "few-generated.jpg").width > 640

    (new := tmp_path / "new").mkdir()
    for number, spots in enumerate(SPOTS.values()):
        leaf(np.random.default_rng(1), spots).resize((300, 200)).save(new / f"{number}.jpg")
    leaves.main(["--label", str(tmp_path / "all-gan.safetensors"), str(new)])
    assert [json.loads(x)["class"] for x in capsys.readouterr().out.splitlines()] == list(SPOTS)


def test_generated_pictures_alone_teach_the_classes():
    random = np.random.default_rng(0)
    real = {
        name: np.stack([np.asarray(leaf(random, spots).resize((64, 64))) for _ in range(10)])
        for name, spots in SPOTS.items()
    }
    made, _ = generated(real, 40, 100, seed=0)
    assert [x.shape for x in made.values()] == [(40, 64, 64, 3)] * 3
    pictures, truth = labelled([*real.values()])
    assert (classify(train_classifier(made, 30, seed=0), pictures) == truth).mean() > 0.7


def test_balanced_accuracy_weighs_each_class_alike(capsys):
    result = {"confusion": [[8, 0], [1, 1]]}
    leaves.print_scores(defaultdict(lambda: result), range(1))
    assert "| GAN | 98.17 | 90.00 | 75.00 | 90.00 | 75.00 |" in capsys.readouterr().out


def test_the_region_of_interest_is_the_leaf():
    picture = Image.new("RGB", (400, 200), "grey")
    ImageDraw.Draw(picture).ellipse((220, 30, 360, 130), "darkgreen")
    assert region_of_interest(picture) == pytest.approx((220, 30, 360, 130), abs=400 * 3 / 64)


@given(st.integers(1, 80), st.integers(1, 80), st.integers(0, 255))
def test_a_blank_picture_of_any_size_is_prepared(width, height, grey):
    assert prepared(Image.new("RGB", (width, height), (grey,) * 3)).shape == (64, 64, 3)


def test_contrast_is_stretched():
    dull = leaf(np.random.default_rng(0), SPOTS["rust"]).point(lambda x: 100 + x // 8)
    assert np.ptp(prepared(dull), (0, 1)).tolist() == [255] * 3


@pytest.mark.parametrize(("count", "margin"), [(10, 1), (57, 5), (275, 9), (630, 9)])
def test_neighbours_of_a_test_picture_are_not_trained_on(count, margin):
    pictures = noise(count)
    numbers = {picture.tobytes(): number for number, picture in enumerate(pictures)}
    training, test = ([numbers[x.tobytes()] for x in side["a"]] for side in split({"a": pictures}))
    assert np.abs(np.subtract.outer(training, test)).min() == margin + 1
    assert len(test) == pytest.approx(count / 5, abs=1)


def test_a_turned_copy_of_a_test_picture_is_not_trained_on_even_in_another_class():
    one, other = noise(20), noise(20, seed=1)
    other[0] = np.rot90(one[-1, ::-1]) // 2
    training, _ = split({"one": one, "other": other})
    np.testing.assert_array_equal(training["other"], other[1:14])


@pytest.mark.parametrize("arm", ["rotated", "oversampled"])
def test_amplified_classes_are_equal_and_keep_every_real_picture(arm):
    real = {"many": noise(9), "few": noise(2, seed=1)}
    classes, _ = leaves.amplified(real, arm, 0, seed=0)
    for name, pictures in classes.items():
        different, own = ({x.tobytes() for x in each} for each in (pictures, real[name]))
        assert len(pictures) == 18
        assert different >= own
        assert len(different - own) == (9 if arm == "rotated" else 0)


def test_all_but_the_largest_class_are_cut_down():
    few = leaves.cut_down({"a": noise(50), "b": noise(70), "c": noise(20)}, seed=0)
    assert [*map(len, few.values())] == [36, 70, 20]


def test_the_filter_discards_the_unreal_and_the_wrong_class():
    def discriminator(pictures, labels):
        return torch.tensor([3, 0, 5, 4, 1]), torch.eye(2)[[1, 1, 0, 1, 1]]

    pictures = np.arange(5, dtype=np.float32).reshape(5, 1, 1, 1) / 255
    assert filtered(discriminator, 1, pictures).ravel().tolist() == [0, 3]


def test_a_zip_as_a_mac_makes_it_lists_the_same_pictures(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in folder.glob("*/*"):
            archive.write(path, f"leaves/{path.relative_to(folder)}")
        for name in ("__MACOSX/leaves/._a.png", "leaves/rust/._0.png", "leaves/rust/Thumbs.db"):
            archive.writestr(name, "")
    found = pictures_by_folder(tmp_path / "a.zip", "class")
    assert list(found) == list(SPOTS)
    assert [x.name for x in found["rust"]] == [f"{number}.png" for number in range(30)]
    assert read_colour(found["rust"][3]).tobytes() == read_colour(folder / "rust/3.png").tobytes()


def test_a_picture_is_turned_as_its_camera_says(tmp_path):
    upright, exif = leaf(np.random.default_rng(0), SPOTS["rust"]), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).convert("RGBA").save(tmp_path / "a.png", exif=exif)
    assert read_colour(tmp_path / "a.png").tobytes() == upright.tobytes()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_picture_of_16_bits_is_refused_rather_than_darkened(tmp_path, name, bands):
    options = {"photometric": "RGB"} if (name, bands) == ("a.tif", 3) else {}
    with rasterio.open(tmp_path / name, "w", None, 9, 9, bands, dtype="uint16", **options) as file:
        file.write(np.full((bands, 9, 9), 2000, np.uint16))
    with pytest.raises(PictureError, match="has more than 8 bits"):
        read_colour(tmp_path / name)


def test_plantvillages_random_ids_do_not_shuffle_the_shots(tmp_path):
    names = [f"{UUID(int=-number % 2**128)}___RS_HL {number}.JPG" for number in range(8, 12)]
    for name in names:
        (tmp_path / name).touch()
    assert [x.name for x in pictures_in(tmp_path)] == names


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "neither a folder nor a zip"),
        (lambda x: (x / "mildew").mkdir(), "the class mildew holds no pictures"),
        (lambda x: (x / "rust/day2").mkdir(), "day2 is a folder"),
        (lambda x: (x / "rust/a.heic").write_text("?"), "a.heic cannot be read"),
        (lambda x: (x / "rust/3.png").write_text("?"), "3.png cannot be read"),
        (lambda x: [y.unlink() for y in x.glob("rust/[12]*")], "rust has 8 pictures"),
        (lambda x: [shutil.rmtree(y) for y in x.glob("[rs]*")], "two folders or more"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(folder, tmp_path, spoil, message):
    spoil(shutil.copytree(folder, tmp_path / "data"))
    with pytest.raises(SystemExit, match=message):
        leaves.main(["--data", str(tmp_path / "data"), "--out", str(tmp_path / "out")])


def test_a_file_that_is_no_model_of_leaves_is_refused(folder):
    for model in ("models/shipped/paper.safetensors", "README.md", "absent"):
        with pytest.raises(SystemExit, match="is no model that `make leaves` saved"):
            leaves.main(["--label", model, str(folder / "rust")])
