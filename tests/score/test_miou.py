from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

import fastbin
from fastbin import Crop, Flip, Pad, Recipe, Resize
from tests.score.cases import converted, fails, report_of, write_batches, write_result

NAMES, SIZES = ["a.jpg", "b.jpg", "c.jpg"], [(60, 45), (30, 40), (48, 48)]
PADDED = Recipe(steps=[Resize(mode="fit", width=32, height=32), Pad(width=32, height=32, align="center")])
WINDOWS = [np.s_[..., 4:28, :], np.s_[..., :, 4:28], np.s_[..., :, :]]
SCORE = "score miou out --inputs bins --masks masks"


def write_mask(name, ids, mode="L"):
    image = Image.fromarray(ids.astype(np.uint16 if mode == "I;16" else np.uint8))
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    Path("masks", name).parent.mkdir(parents=True, exist_ok=True)
    (image.convert("RGB") if mode == "RGB" else image).save(Path("masks", name))


def truths(mode="L"):
    random, masks = np.random.default_rng(1), []
    for name, (width, height) in zip("abc", SIZES, strict=True):
        masks.append(random.choice([0, 1, 3, 255], (height, width)))
        write_mask(f"{name}.png", masks[-1], mode)
    return masks


def assert_metrics(report, predictions, masks):
    predicted, true = (np.concatenate([np.ravel(one) for one in arrays]) for arrays in (predictions, masks))
    predicted, true = predicted[true != 255], true[true != 255]
    ious = {
        n: np.sum((predicted == n) & (true == n)) / np.sum((predicted == n) | (true == n)) for n in {*predicted, *true}
    }
    assert {n: iou for n, iou in enumerate(report["iou"]) if iou is not None} == pytest.approx(ious)
    assert report["miou"] == pytest.approx(np.mean(list(ious.values())))
    assert report["pixel_accuracy"] == pytest.approx(np.mean(predicted == true))


@pytest.mark.parametrize(
    "mode, side, form, flags",
    [
        ("L", 32, "bin", ""),
        ("P", 8, "npy", ""),
        ("I;16", 8, "bin", "--shape 5,8,8"),
        ("RGB", 32, "txt", "--layout hwc"),
    ],
)
def test_scores_are_stretched_back_over_the_mask(cli, mode, side, form, flags):
    converted(NAMES, recipe=PADDED, sizes=SIZES, batch_size=2)
    masks, logits = truths(mode), torch.randn(3, 5, side, side, generator=torch.Generator().manual_seed(0))
    logits[:, 2] = -9  # A class that is neither true nor predicted has no IoU.
    write_batches("out", (logits.permute(0, 2, 3, 1) if "hwc" in flags else logits).numpy(), 2, form=form)
    whole = interpolate(logits, (32, 32), mode="bilinear")
    predictions = [
        interpolate(whole[n : n + 1][WINDOWS[n]], masks[n].shape, mode="bilinear").argmax(1) for n in range(3)
    ]
    report = report_of(cli(SCORE, "--json", flags))
    assert_metrics(report, predictions, masks)
    assert report["iou"][2] is None


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "float32"])
def test_class_numbers_count_only_where_a_crop_saw_the_image(cli, dtype):
    converted(NAMES, recipe=Recipe(steps=[Crop(width=20, height=20), Flip()]), sizes=SIZES)
    masks, predictions = truths(), np.random.default_rng(2).integers(0, 4, (3, 20, 20))
    for name, ids in zip("abc", predictions, strict=True):
        write_result("out", name, ids[:, ::-1].astype(dtype))
    seen = [masks[0][12:32, 20:40], masks[1][10:30, 5:25], masks[2][14:34, 14:34]]
    assert_metrics(report_of(cli(SCORE, "--json")), predictions, seen)


def test_masks_of_the_tensors_size_ids_past_255_and_no_record(cli):
    converted(NAMES[:1], recipe=PADDED, sizes=SIZES)
    truth = np.repeat([0, 300, 255, 7], 256).reshape(32, 32)
    write_mask("a.png", truth, "I;16"), write_mask("deeper/more.png", truth)
    write_result("out", "a", np.repeat(np.int32([0, 300, 300, 0]), 256))
    for command in (SCORE, "score miou out --masks masks"):
        report = report_of(cli(command, "--json --ignore 7"))
        assert [report["iou"][n] for n in (0, 7, 255, 300)] == [1, None, 0, 0.5]
        assert (report["miou"], report["part"]) == (0.5, "1 of the 2 masks in masks")


def test_cityscapes_names(here):
    write_result("out", "ulm_000001_leftImg8bit", np.int32([[0, 1]]))
    write_mask("ulm/ulm_000001_gtFine_labelTrainIds.png", np.array([[0, 1]]))
    write_mask("ulm/ulm_000001_gtFine_labelIds.png", np.array([[7, 8]]))
    report = fastbin.score("miou", "out", masks="masks", dtype="int32")
    assert (report["miou"], report["part"]) == (1, None)


def test_drawing_and_what_does_not_fit(cli):
    converted(NAMES, recipe=PADDED, sizes=SIZES)
    masks, logits = truths(), np.random.default_rng(0).normal(0, 1, (3, 4, 32, 32)).astype(np.float32)
    for name, planes in zip("abc", logits, strict=True):
        write_result("out", name, planes)
    assert "class 3: IoU" in cli(SCORE, "--draw pictures").out
    assert Image.open("pictures/first-1-a.jpg").size == (180, 45) and len(list(Path("pictures").iterdir())) == 6
    fails(cli(SCORE, "--ignore none"), 1, "a.png holds the id 255", "--ignore")
    write_result("out", "a", logits[0, :3])
    fails(cli(SCORE), 1, "a_0.bin has 3 plane(s) per image instead of 4")
    write_result("out", "a", logits[0, :, :31])
    fails(cli(SCORE), 1, "a_0.bin", "--shape")
    write_result("out", "a", logits[0])
    write_mask("c.png", masks[2][:40])
    fails(cli(SCORE), 1, "c.png is 48x40")
    Image.new("RGB", (48, 48), "red").save("masks/c.png")
    fails(cli(SCORE), 1, "c.png holds colours")
    Path("masks/c.png").unlink()
    fails(cli(SCORE), 2, "no masks for c.jpg")
