from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import interpolate

import fastbin
from fastbin import Crop, Flip, Pad, Recipe, Resize, Tiles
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
    fails(cli(SCORE, "--ignore none"), 2, "a.png holds the id 255", "--ignore 255")
    write_result("out", "a", logits[0, :3])
    fails(cli(SCORE), 1, "b_0.bin has 4 map(s) per image", "a_0.bin has 3")
    write_result("out", "a", logits[0, :, :31])
    fails(cli(SCORE), 1, "a_0.bin", "--shape")
    write_result("out", "a", logits[0])
    write_mask("c.png", masks[2][:40])
    fails(cli(SCORE), 1, "c.png is 48x40")
    Image.new("RGB", (48, 48), "red").save("masks/c.png")
    fails(cli(SCORE), 1, "c.png holds colours")
    Path("masks/c.png").unlink()
    fails(cli(SCORE), 2, "no masks for c.jpg")


def one_hot(ids, classes):
    return 6 * (np.arange(classes)[:, None, None] == ids).astype(np.float32)


def squares(ids, planes, count=2):
    """Images of 16x16 that all have this mask and this result."""
    converted(NAMES[:count], recipe=Recipe(), sizes=[(16, 16)] * count)
    for name in "abc"[:count]:
        write_mask(f"{name}.png", ids)
        write_result("out", name, planes)


HALVES = np.tile(np.repeat([0, 1], 8), (16, 1))
BANDS = np.repeat([0, 1, 3, 13], 64).reshape(16, 16)


@pytest.mark.parametrize(
    "planes, flags, miou",
    [
        (one_hot(0 * HALVES, 2), "", 0.25),
        (one_hot(HALVES, 2), "", 1),
        (HALVES.astype(np.int64), "", 1),
        (255 * HALVES.astype(np.uint8), "--dtype uint8", 1),
        (np.float32(0.2 + 0.7 * HALVES), "--threshold 0.5", 1),
        (np.float32(0.2 + 0.7 * HALVES), "--threshold 0", 0.25),
    ],
)
def test_black_and_white_masks(cli, planes, flags, miou):
    squares(255 * HALVES, planes)
    fails(cli(SCORE, flags), 2, "only 0 and 255", "--ignore none", "--ignore 255")
    assert report_of(cli(SCORE, flags, "--json --ignore none"))["miou"] == miou


def test_one_plane_of_scores_needs_its_threshold(cli):
    squares(HALVES, np.float32(0.2 + 0.7 * HALVES))
    fails(cli(SCORE), 2, "--threshold 0.5", "--threshold 0 ")
    for name in "ab":
        write_result("out", name, np.uint8(20 + 200 * HALVES))
    fails(cli(SCORE, "--dtype uint8"), 2, "--threshold 127")
    assert report_of(cli(SCORE, "--json --dtype uint8 --threshold 127"))["miou"] == 1


@pytest.mark.parametrize("classes", [13, 150])
def test_zero_as_unlabelled_is_asked_for(cli, classes):
    squares(BANDS, one_hot(np.maximum(BANDS, 1) - 1, classes))
    for flags in ("", "--ignore 0"):
        fails(cli(SCORE, flags), 2, "--label-offset -1")
        report = report_of(cli(SCORE, flags, "--json --label-offset -1"))
        assert (report["miou"], report["iou"][0], report["iou"][12]) == (1, 1, 1)
    assert report_of(cli(SCORE, "--json --ignore 0,13 --label-offset 0"))["miou"] == 0


def test_255_may_be_one_of_many_classes(cli):
    ids = np.where(BANDS == 13, 255, BANDS)
    squares(ids, one_hot(BANDS, 300))
    fails(cli(SCORE), 2, "255", "--ignore none")
    assert report_of(cli(SCORE, "--json --ignore 255"))["miou"] == 1
    assert report_of(cli(SCORE, "--json --ignore none"))["miou"] == 0.6


def smooth_scores(classes, side):
    coarse = torch.randn(1, classes, 3, 3, generator=torch.Generator().manual_seed(0))
    return interpolate(coarse, (side, side), mode="bilinear")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_raw_file_with_its_classes_last_is_refused_and_a_shape_proves_it(cli, dtype):
    scores = smooth_scores(5, 16)[0].numpy().astype(dtype)
    squares(scores.argmax(0), scores.transpose(1, 2, 0))
    fails(cli(SCORE), 2, "--layout hwc for the first", "--shape 5,16,16 --layout chw for the second")
    assert report_of(cli(SCORE, "--json --layout hwc"))["miou"] == 1
    assert report_of(cli(SCORE, "--json --shape 5,16,16 --layout chw --label-offset 0"))["miou"] < 0.3
    for name in "ab":
        write_result("shaped", name, scores.transpose(1, 2, 0)[None], form="npy")
    assert fastbin.score("miou", "shaped", inputs="bins", masks="masks")["miou"] == 1


def test_a_smaller_output_with_as_many_values_is_refused(cli):
    scores = smooth_scores(32, 16)
    converted(NAMES[:1], recipe=Recipe(), sizes=[(64, 64)])
    write_mask("a.png", interpolate(scores, (64, 64), mode="bilinear")[0].argmax(0).numpy())
    write_result("out", "a", scores.numpy())
    fails(cli(SCORE), 2, "--shape 32,16,16 --layout chw for the first")
    assert report_of(cli(SCORE, "--json --shape 32,16,16 --layout chw"))["miou"] == 1


def test_without_a_recipe_another_aspect_is_asked_about(cli):
    write_mask("a.png", HALVES[:8])
    write_result("out", "a", one_hot(HALVES, 2)[None], form="npy")
    fails(cli("score miou out --masks masks"), 2, "--inputs", "--stretch")
    assert report_of(cli("score miou out --masks masks --json --stretch"))["miou"] == 1


TILED = Recipe(steps=[Resize(mode="short-side", side=24), Tiles(width=16, height=28, stride=12)])
# For each image: its size after the resize, and its tiles' left and top.
TILES = [((24, 32), [0, 12, 16], [0]), ((32, 24), [0, 8], [0, 4]), ((24, 24), [0, 8], [0])]


def tile_results():
    """Writes random scores for each tile, and gives each image's mean of them."""
    generator = torch.Generator().manual_seed(0)
    means = []
    for name, ((height, width), lefts, tops) in zip("abc", TILES, strict=True):
        total, count = torch.zeros(2, 1, 4, max(height, 28), width)
        for tile, (top, left) in enumerate((top, left) for top in tops for left in lefts):
            scores = torch.randn(1, 4, 14, 8, generator=generator)
            write_result("out", f"{tile}-{name}", scores.numpy(), form="npy")
            total[..., top : top + 28, left : left + 16] += interpolate(scores, (28, 16), mode="bilinear")
            count[..., top : top + 28, left : left + 16] += 1
        means.append((total / count)[..., :height, :])
    return means


def convert_with_masks(cli, recipe, flags=""):
    converted(NAMES, "spare", sizes=SIZES)
    Path("r.toml").write_text(fastbin.dump_recipe(recipe))
    done = cli("convert spare_images/list.txt bins --recipe r.toml --masks masks --mask-out truth", flags)
    assert done.code == 0, done.err


def test_tiles_are_averaged_and_then_stretched(cli):
    masks = truths()
    convert_with_masks(cli, TILED, "--names {tile}-{stem}")
    means = tile_results()
    predictions = [
        interpolate(one, mask.shape, mode="bilinear").argmax(1) for one, mask in zip(means, masks, strict=True)
    ]
    report = report_of(cli(SCORE, "--json --draw pictures"))
    assert_metrics(report, predictions, masks)
    assert (report["images"], report["tiles"], report["part"]) == (3, 9, None)
    assert Image.open("pictures/first-1-a.jpg").size == (180, 45)
    resized = [
        Image.open(f"masks/{name}.png").resize(size[::-1], 0) for name, (size, *_) in zip("abc", TILES, strict=True)
    ]
    own = report_of(cli("score miou out --inputs bins --masks truth --json"))
    assert_metrics(own, [one.argmax(1) for one in means], resized)
    Path("out/1-b_0.npy").unlink()
    report = report_of(cli(SCORE, "--json --partial"))
    assert_metrics(report, predictions[::2], masks[::2])
    assert report["images"] == 2 and "1 image(s) lack" in report["part"]


def test_tiles_of_class_numbers_meet_halfway(cli):
    converted(NAMES[:1], recipe=Recipe(steps=[Tiles(width=12, height=16, stride=4)]), sizes=[(16, 16)], batch_size=1)
    write_mask("a.png", HALVES)
    for tile in (0, 1):
        write_result("out", tile, np.full((1, 16, 12), tile), form="npy")
    assert report_of(cli(SCORE, "--json"))["miou"] == 1


@pytest.mark.parametrize("flags", ["", "--batch-size 2 --mask-fill 0 --mask-dtype uint8"])
def test_converted_masks_count_without_their_padding(cli, flags):
    truths()
    convert_with_masks(cli, PADDED, f"--names index {flags}")
    predictions = np.random.default_rng(3).integers(0, 4, (3, 32, 32))
    write_batches("out", predictions, 2 if flags else 1, pad=False, form="npy")
    sizes = [(32, 24), (24, 32), (32, 32)]
    masks = [Image.open(f"masks/{name}.png").resize(size, 0) for name, size in zip("abc", sizes, strict=True)]
    command = "score miou out --inputs bins --json --masks"
    assert_metrics(
        report_of(cli(command, "truth --draw pictures")), list(map(np.ndarray.__getitem__, predictions, WINDOWS)), masks
    )
    fails(cli(command, "bins"), 2, "--mask-out did not write")
    assert cli("convert spare_images/list.txt o --preset bit --size 32 --masks masks --mask-out other").code == 0
    fails(cli(command, "other"), 2, "a different geometry")
    converted(NAMES, "again", sizes=SIZES)
    assert cli("convert again_images/list.txt p --recipe r.toml --masks masks --mask-out theirs").code == 0
    fails(cli(command, "theirs"), 2, "other images")


def test_an_image_is_not_scored_with_the_mask_of_another(cli):
    converted(["s1/0.jpg", "s2/0.jpg"], batch_size=1)
    for number in (0, 1):
        write_result("out", number, np.full((1, 4, 4), number + 1), form="npy")
    write_mask("s1/0.png", np.full((8, 8), 1))
    fails(cli(SCORE), 2, "no masks for s2/0.jpg")
    write_mask("s2/0.png", np.full((8, 8), 2))
    assert report_of(cli(SCORE, "--json"))["miou"] == 1


def test_a_function_gives_the_map_in_the_tensors_frame_or_the_masks(here):
    converted(NAMES, recipe=PADDED, sizes=SIZES)
    masks = truths()
    scores = torch.randn(3, 4, 32, 32, generator=torch.Generator().manual_seed(0))
    for name, planes in zip("abc", scores, strict=True):
        write_result("out", name, -planes[None].numpy(), form="npy")

    def score(function):
        return fastbin.score("miou", "out", inputs="bins", masks="masks", postprocess=function)

    windows = (scores[n : n + 1][WINDOWS[n]] for n in range(3))
    predictions = [
        interpolate(one, mask.shape, mode="bilinear").argmax(1) for one, mask in zip(windows, masks, strict=True)
    ]
    assert_metrics(score(lambda outputs, _: -outputs[0]), predictions, masks)
    assert score(lambda _, sample: masks[NAMES.index(sample.image)] % 255)["miou"] == 1
    with pytest.raises(fastbin.FastbinError, match=r"a\.jpg is 1x5x32"):
        score(lambda outputs, _: outputs[0][0, :5] > 0)
    with pytest.raises(fastbin.FastbinError, match=r"invalid result for a\.jpg .* shape 4096"):
        score(lambda outputs, _: outputs[0].ravel())


def test_scores_that_are_not_smooth_show_their_layout_by_their_winners(cli):
    ids = np.random.default_rng(0).integers(0, 5, (16, 16))
    squares(ids, one_hot(ids, 5).transpose(1, 2, 0))
    fails(cli(SCORE), 2, "--layout hwc for the first")
    assert report_of(cli(SCORE, "--json --layout hwc"))["miou"] == 1


@pytest.mark.parametrize("classes", [2, 21])
@pytest.mark.parametrize("side", [1, 6, 90])
def test_ordinary_probabilities_need_no_flag(here, classes, side):
    ids = np.zeros((128, 128), int)
    ids[20 : 20 + side, 30 : 30 + side] = classes - 1
    converted(NAMES[:1], recipe=Recipe(), sizes=[(128, 128)])
    write_mask("a.png", ids)
    write_result("out", "a", torch.tensor(one_hot(ids, classes)).softmax(0).numpy())
    assert fastbin.score("miou", "out", inputs="bins", masks="masks")["miou"] == 1


def test_boxes_are_refused(cli):
    converted(NAMES[:1], "spare", sizes=SIZES)
    truths()
    Path("found.json").write_text('[{"image_id": "a", "category_id": 1, "bbox": [1, 1, 9, 9], "score": 1}]')
    convert = "convert spare_images bins --preset bit --size 16 --boxes found.json --names index"
    fails(cli(convert, "--masks masks --mask-out truth"), 2, "not boxes")
    assert cli(convert).code == 0
    write_result("out", 0, one_hot(HALVES, 2))
    fails(cli(SCORE), 2, "without --boxes")
    fails(cli("score psnr out --inputs bins --truth masks"), 2, "without --boxes")
