import numpy as np
import pytest

from fastbin.export._compare import MismatchError, compare_detections, compare_tensors


def detections():
    return {
        "bboxs": np.array([[0, 0, 50, 50], [9, 9, 60, 70], [0, 0, 222.99, 222.99], [5, 5, 20, 20]], np.float32),
        "labels": np.array([1, 2, 3, 4], np.int32),
        "scores": np.array([0.9, 0.9, 0.5, 0.2], np.float32),
        "masks": np.linspace(0, 1, 16, dtype=np.float32).reshape(4, 1, 2, 2),
    }


def rows(order):
    return {name: tensor[order] for name, tensor in detections().items()}


def test_tied_detections_may_change_places():
    assert compare_detections(detections(), rows([1, 0, 2, 3]), images=1) == "4 of 4 detections matched"


def test_a_row_tied_with_the_last_may_be_another_detection():
    actual = detections()
    actual["labels"][3] = 9
    assert compare_detections(detections(), actual, images=1).startswith("3 of 4")


@pytest.mark.parametrize(
    ("name", "change"),
    [("bboxs", 0.2), ("labels", 7), ("scores", 2e-4), ("bboxs", np.nan), ("scores", np.nan)],
)
def test_a_changed_detection_fails(name, change):
    actual = detections()
    actual[name][1] += change
    with pytest.raises(MismatchError, match="1 of 4 detections have no match"):
        compare_detections(detections(), actual, images=1)


@pytest.mark.parametrize("change", [0.003, np.nan])
@pytest.mark.parametrize("row", [0, 2])
def test_a_changed_mask_fails(row, change):
    actual = detections()
    actual["masks"][row, 0, 1, 1] += change
    with pytest.raises(MismatchError, match=f"mask of a detection with label {row + 1}"):
        compare_detections(detections(), actual, images=1)


def test_masks_may_differ_where_rounding_moves_a_box_to_the_next_level():
    actual = detections()
    actual["bboxs"][2, 2:] += 0.02
    actual["masks"][2] += 0.1
    assert compare_detections(detections(), actual, images=1).startswith("4 of 4")


def test_one_detection_cannot_stand_for_two():
    with pytest.raises(MismatchError, match="1 of 4"):
        compare_detections(rows([0, 0, 2, 3]), detections(), images=1)


def test_detections_must_stay_with_their_image():
    with pytest.raises(MismatchError, match="2 of 2"):
        compare_detections(detections(), rows([2, 3, 0, 1]), images=2)


def test_ties_do_not_excuse_a_result_with_nothing_in_common():
    expected, actual = rows([0, 1]), rows([0, 1])
    actual["labels"] += 10
    with pytest.raises(MismatchError, match="2 of 2"):
        compare_detections(expected, actual, images=1)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_tensor_tolerance_follows_the_size_of_the_output(scale):
    expected = {"y": np.array([0, scale], np.float32)}
    assert compare_tensors(expected, {"y": expected["y"] + 5e-5 * scale}).startswith("largest difference")
    with pytest.raises(MismatchError, match="output 'y' differs"):
        compare_tensors(expected, {"y": expected["y"] + 2e-4 * scale})


@pytest.mark.parametrize(("expected", "actual"), [(100_000, 100_001), (1.0, np.nan)])
def test_integers_must_be_equal_and_nan_never_passes(expected, actual):
    with pytest.raises(MismatchError, match="output 'y' differs"):
        compare_tensors({"y": np.array([expected])}, {"y": np.array([actual])})
