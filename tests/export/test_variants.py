"""Which network a classifier's checkpoint selects, and that the networks have the original keys."""

import pytest
import torch

from fastbin._base.errors import RefusedError
from fastbin._base.text import show_shape
from fastbin.export._models import bit, facenet, pamtri
from fastbin.export._models.retinamask import RetinaMask
from fastbin.export._models.retinamask_config import RetinaMaskConfig

pytestmark = pytest.mark.slow

NETWORKS = {
    "retinamask": lambda: RetinaMask(RetinaMaskConfig(), batch_size=1, input_size=32),
    "pamtri": lambda: pamtri.Pamtri(575, 10, 9),
    "bit_r50x1": lambda: bit.Bit((3, 4, 6, 3), 1, 10),
    "facenet": facenet.FaceNet,
}


def constant_weights(build):
    """Tensors of the right shapes that take no room on disk."""
    with torch.device("meta"):
        return {key: torch.ones((), device="cpu").expand(t.shape) for key, t in build().state_dict().items()}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "weights.pth")
        return tmp_path / "weights.pth"

    return save


@pytest.mark.parametrize("name", NETWORKS)
def test_network_has_the_keys_of_the_original_checkpoint(shared, name):
    rows = (shared / "models" / f"keys_{name}.tsv").read_text().splitlines()[1:]
    assert {
        f"{key}\t{show_shape(tensor.shape)}\t{str(tensor.dtype).removeprefix('torch.')}"
        for key, tensor in NETWORKS[name]().state_dict().items()
    } == {row for row in rows if not row.startswith("logits.")}


def test_pamtri_reads_class_counts_from_the_checkpoint(saved):
    path = saved({"state_dict": constant_weights(lambda: pamtri.Pamtri(30, 4, 2))})
    outputs = pamtri.plan_pamtri(weight_path=path).model(torch.zeros(1, 3, 32, 32))
    assert [output.shape[1] for output in outputs] == [30, 4, 2, 1024]


@pytest.mark.parametrize(
    ("key", "shape", "message"),
    [
        ("base.conv0.weight", (64, 39, 7, 7), "trained with heatmaps or segments .* 39 inputs"),
        ("fc_vid.weight", (1024, 1132), "trained with keypoints .* 1132 inputs"),
    ],
)
def test_pamtri_names_the_variants_that_need_more_than_the_image(saved, key, shape, message):
    path = saved({"state_dict": {**constant_weights(NETWORKS["pamtri"]), key: torch.zeros(shape)}})
    with pytest.raises(RefusedError, match=message):
        pamtri.plan_pamtri(weight_path=path)


@pytest.mark.parametrize(
    ("units", "width", "name"),
    [((3, 4, 23, 3), 1, "R101x1"), ((3, 8, 36, 3), 1, "R152x1"), ((3, 4, 6, 3), 2, "R50x2")],
)
def test_bit_reads_depth_width_and_classes_from_the_checkpoint(saved, units, width, name):
    tensors = constant_weights(lambda: bit.Bit(units, width, 100))
    plan = bit.plan_bit(weight_path=saved({"model": {f"module.{k}": t for k, t in tensors.items()}, "step": 5}))
    assert plan.notes[-1] == f"The checkpoint is BiT {name} with 100 classes"
    assert plan.model(torch.zeros(1, 3, 64, 64)).shape == (1, 100)


def test_bit_without_its_last_unit_is_not_taken_for_a_shorter_network(saved):
    path = saved(constant_weights(lambda: bit.Bit((3, 4, 5, 3), 1, 10)))
    with pytest.raises(RefusedError, match=r"missing keys \(9\):\n +body.block3.unit06.gn1.weight"):
        bit.plan_bit(weight_path=path)


def test_facenet_loads_without_the_training_classifier(saved):
    model = facenet.plan_facenet(weight_path=saved(constant_weights(facenet.FaceNet))).model
    assert model.last_linear.weight.eq(1).all()
