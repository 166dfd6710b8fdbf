"""Each head turns one image's outputs into detections. To add one, write its file and name it here."""

from fastbin._score.heads.boxes import Boxes
from fastbin._score.heads.detr import Detr
from fastbin._score.heads.head import Head
from fastbin._score.heads.mmdet import MmdetMasks
from fastbin._score.heads.retinamask import RetinaMaskHead
from fastbin._score.heads.yolo import YoloV5, YoloV8
from fastbin._score.heads.yolo_tasks import YoloV8Pose, YoloV8Seg

HEADS: dict[str, type[Head]] = {
    "retinamask": RetinaMaskHead,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolov8-seg": YoloV8Seg,
    "yolov8-pose": YoloV8Pose,
    "detr": Detr,
    "mmdet-masks": MmdetMasks,
    "boxes": Boxes,
}
