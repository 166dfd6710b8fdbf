"""PAMTRI's multitask DenseNet-121 for vehicle re-identification."""

from pathlib import Path

import torchvision
from torch import Tensor, nn
from torch.nn import functional

from fastbin._base.errors import RefusedError
from fastbin._recipe.presets import preset
from fastbin.export._checkpoint import read_checkpoint
from fastbin.export._plan import ExportPlan, Feeding, Input

FEATURES = 1024
VERI_CLASSES = {"vid": 575, "vcolor": 10, "vtype": 9}


class Pamtri(nn.Module):
    def __init__(self, vid: int, vcolor: int, vtype: int) -> None:
        """The arguments count vehicles, colours and body types."""
        super().__init__()
        self.base = torchvision.models.densenet121().features
        self.fc_vid = nn.Linear(FEATURES, 1024)
        self.fc_vcolor = nn.Linear(FEATURES, 512)
        self.fc_vtype = nn.Linear(FEATURES, 512)
        self.classifier_vid = nn.Linear(1024, vid)
        self.classifier_vcolor = nn.Linear(512, vcolor)
        self.classifier_vtype = nn.Linear(512, vtype)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Unlike torchvision's classifier, no ReLU follows the trunk.
        features = functional.adaptive_avg_pool2d(self.base(images), 1).flatten(1)
        identity = functional.leaky_relu(self.fc_vid(features))
        return (
            self.classifier_vid(identity),
            self.classifier_vcolor(functional.leaky_relu(self.fc_vcolor(features))),
            self.classifier_vtype(functional.leaky_relu(self.fc_vtype(features))),
            identity,
        )


def plan_pamtri(*, weight_path: Path, state_dict: str | None = None, batch_size: int = 1) -> ExportPlan:
    checkpoint = read_checkpoint(weight_path, Pamtri(**VERI_CLASSES), state_dict, resizable=True)
    for key, plain, variant in (
        ("base.conv0.weight", 3, "heatmaps or segments"),
        ("fc_vid.weight", FEATURES, "keypoints"),
    ):
        if (inputs := checkpoint.size(key, axis=1, default=plain)) > plain:
            raise RefusedError(
                f"{weight_path} was trained with {variant} ({key} takes {inputs} inputs, not {plain})",
                "Give a multitask checkpoint that takes the image alone",
            )
    model = Pamtri(
        **{task: checkpoint.size(f"classifier_{task}.weight", default=count) for task, count in VERI_CLASSES.items()}
    )
    checkpoint.load_into(
        model, "PAMTRI", advice="Give a multitask checkpoint, not a single-task one or the ImageNet backbone."
    )
    return ExportPlan(
        model=model.eval(),
        inputs=(Input("input", (batch_size, 3, 256, 256), batch_axis="batch_size"),),
        output_names=("output1", "output2", "output3", "output4"),
        opset=11,
        # ais_bench joins files into batches itself, and the accuracy script reads one result per image.
        feeding=Feeding(("fastbin", "veri", "--root", "DATA")),
        recipe=preset("pamtri"),
        notes=checkpoint.notes,
    )
