"""The scenes here are simulated: dark water, and thin grey roads, on sand."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from timm.models._hub import save_for_hf

from benchmarks import aerial
from benchmarks.pictures import aerial_training
from benchmarks.pictures.aerial_networks import DECODERS, Labeller, load_encoder
from benchmarks.pictures.aerial_scenes import Part, draw_crops, read_scenes, split
from benchmarks.pictures.files import PictureError
from models.history.network import Block

COLOURS = np.array([[220, 200, 160], [10, 30, 90], [110, 110, 110]], np.uint8)


def mask_of_scene(random, size=(90, 70)):
    mask = Image.new("L", size)
    draw = ImageDraw.Draw(mask)
    draw.circle(tuple(random.uniform(20, 50, 2)), 18, 1)
    for x, y in random.uniform(5, 65, (2, 2)):
        draw.line((x, 0, y, size[1]), 2, 3)
    return np.array(mask)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    for scene in ("a", "b", "c"):
        (root / scene).mkdir()
        for part in range(3):
            mask = mask_of_scene(random)
            Image.fromarray(COLOURS[mask]).save(root / scene / f"{part}.jpg", quality=95)
            mask[:4] = 255
            Image.fromarray(mask).save(root / scene / f"{part}.png")
    return root


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """An untrained ResNet in a folder stands in for the hub's."""
    torch.manual_seed(5)
    save_for_hf(timm.create_model("resnet10t"), folder := tmp_path_factory.mktemp("encoder"))
    return str(folder)


def test_refinement_finds_thin_roads_and_the_model_labels_new_pictures(
    folder, encoder, tmp_path, capsys, monkeypatch, in_one_process
):
    monkeypatch.setattr(aerial_training, "_CROP_PIXELS", 48)
    places = f"--data {folder} --out {tmp_path} --encoder {encoder}"
    aerial.main(f"{places} --seeds 1 --steps 40 --classes sand water road".split())
    printed = capsys.readouterr().out
    assert "on a, c; scoring b" in printed
    assert "| sand | water | road |" in printed
    scores = json.loads(printed.splitlines()[-1])
    coarse = [scores.pop(arm) for arm in ("encoder", "parallel", "cascaded")]
    assert set(scores) == {"refinement", "correction", "unet"}
    assert min(coarse) > 0.4, "labelling all as sand scores 0.26"
    assert min(scores.values()) > max(coarse) + 0.05
    assert (tmp_path / "labels.jpg").exists()
    tuned = aerial.load_labeller(tmp_path / "unet.safetensors")[0].encoder.state_dict()
    given = load_encoder(encoder)[1]
    is_kept = [
        np.array_equal(tuned[x], given[x]) for x in ("conv1.0.weight", "layer3.0.conv2.weight")
    ]
    assert is_kept == [True, False]

    truth = mask_of_scene(np.random.default_rng(1), (101, 77))
    Image.fromarray(COLOURS[truth]).save(tmp_path / "new.png")
    model = tmp_path / "correction.safetensors"
    aerial.main(f"--out {tmp_path} --label {model} {tmp_path}/new.png".split())
    assert json.loads(capsys.readouterr().out)["classes"] == ["sand", "water", "road"]
    assert (np.array(Image.open(tmp_path / "new.labels.png")) == truth).mean() > 0.93


def test_the_encoders_weights_are_those_that_were_saved(encoder):
    architecture, weights = load_encoder(encoder)
    torch.manual_seed(5)
    saved = timm.create_model("resnet10t").state_dict()
    assert architecture == "resnet10t"
    assert all(np.array_equal(x, saved[name]) for name, x in weights.items())


def test_scasnet_alone_has_the_six_residual_corrections():
    counts = {
        arm: sum(isinstance(x, Block) for x in make([64, 64, 128, 256]).modules())
        for arm, make in DECODERS.items()
    }
    assert counts == dict.fromkeys(DECODERS, 0) | {"correction": 6}


def test_f1_and_iou_leave_out_a_class_that_the_test_scenes_lack(capsys):
    aerial.print_scores({"unet": np.array([[[6, 1, 1], [0, 0, 0], [2, 0, 2]]])}, ["a", "c"])
    *_, row, _, last = capsys.readouterr().out.splitlines()
    assert row == "| U-Net | 75.0 / 60.0 | 57.1 / 40.0 | 66.1 | 50.0 |"
    assert json.loads(last) == {"unet": 0.5}


@given(st.integers(2, 30))
def test_no_scene_is_on_both_sides(count):
    training, test = split(dict.fromkeys(range(count)))
    assert sorted([*training, *test]) == list(range(count))
    assert 0 < len(test) <= len(training)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 99))
def test_a_crops_mask_is_turned_with_its_picture(rows, columns, seed):
    random = np.random.default_rng(seed)
    mask = random.integers(2, size=(rows, columns), dtype=np.uint8)
    part = Part(np.dstack([100 * mask] * 3), mask)
    pictures, masks = draw_crops([part], 2, 32, random)
    labelled = masks != 255
    assert labelled.sum() == 2 * min(rows, 32) * min(columns, 32)
    np.testing.assert_array_equal(pictures[labelled][:, 0] > 0, masks[labelled])


def test_tiles_leave_no_seam(monkeypatch):
    torch.manual_seed(0)
    network = Labeller("resnet10t", "encoder", 4).eval()
    torch.nn.init.zeros_(network.head.bias)
    picture = np.random.default_rng(0).integers(256, size=(5, 41, 3), dtype=np.uint8)
    picture = picture.repeat(9, 0).repeat(11, 1)
    whole = aerial_training.segment(network, picture)
    assert len(np.unique(whole)) > 1
    monkeypatch.setattr(aerial_training, "_TILE_PIXELS", 32)
    monkeypatch.setattr(aerial_training, "_MARGIN_PIXELS", 96)
    assert (aerial_training.segment(network, picture) == whole).mean() > 0.999


def test_a_mask_with_a_palette_keeps_its_numbers(folder, tmp_path):
    data = shutil.copytree(folder, tmp_path / "data")
    mask = Image.open(data / "a/0.png").copy()
    mask.putpalette([*range(255, -1, -1)] * 3)
    mask.save(data / "a/0.png")
    other = shutil.copytree(data, tmp_path / "other")
    mask.putpalette([*range(256)] * 3)
    mask.save(other / "c/0.png")
    with pytest.raises(PictureError, match="class 0 has another colour in .*c/0.png"):
        read_scenes(other)
    np.testing.assert_array_equal(*(read_scenes(x)["a"][0].mask for x in (data, folder)))


def test_a_picture_may_be_a_png_too(folder, tmp_path):
    data = shutil.copytree(folder, tmp_path / "data")
    (data / "a/0.png").rename(data / "a/0.mask.png")
    Image.open((data / "a/0.jpg").rename(tmp_path / "0.jpg")).save(data / "a/0.png")
    np.testing.assert_equal(*(vars(read_scenes(x)["a"][0]) for x in (data, folder)))


def test_masks_in_shades_of_grey_are_refused(folder, encoder, tmp_path):
    data = shutil.copytree(folder, tmp_path / "data")
    for path in data.glob("*/*.png"):
        Image.open(path).point(lambda x: min(128 * x, 255)).save(path)
    with pytest.raises(SystemExit, match=r"the masks hold the numbers \[0, 128\]"):
        aerial.main(f"--data {data} --out {tmp_path} --encoder {encoder}".split())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: (x / "a/0.png").unlink(), "0.jpg must be one of a pair"),
        (lambda x: Image.new("RGB", (90, 70)).save(x / "a/0.png"), "one 8-bit band"),
        (lambda x: Image.new("L", (9, 7)).save(x / "a/0.png"), r"but its mask \(9, 7\)"),
        (lambda x: Image.new("L", (90, 70), 7).save(x / "a/0.png"), "class 7, but --classes"),
        (lambda x: [Image.new("L", (90, 70)).save(y) for y in x.glob("b/*.png")], "two classes"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(folder, encoder, tmp_path, spoil, message):
    spoil(data := shutil.copytree(folder, tmp_path / "data"))
    with pytest.raises(SystemExit, match=message):
        aerial.main(f"--data {data} --out {tmp_path} --encoder {encoder} --classes a b c".split())
