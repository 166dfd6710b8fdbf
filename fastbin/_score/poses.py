"""From a top-down pose model's results to each image's poses, which are counted and drawn."""

import collections
import contextlib
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbin._base.errors import RefusedError
from fastbin._options.regions import BOX_WORDS
from fastbin._recipe.recipe import function_of, is_tiled
from fastbin._score.annotations import Annotations, CocoEntry
from fastbin._score.coco_evaluation import CocoEvaluation
from fastbin._score.drawing import ImagesToDraw
from fastbin._score.heads.head import Detections
from fastbin._score.heatmaps import Heatmaps, peaks, with_mirrored
from fastbin._score.image_scores import ImageScores
from fastbin._score.metrics import MetricTable
from fastbin._score.mirrored import open_mirrored
from fastbin._score.postprocess import Postprocessor
from fastbin._score.predictions import Predictions
from fastbin._score.skeleton import COCO_SIGMAS, VISIBLE, draw_poses, mirror_partners, oks, stated
from fastbin._sources import open_source
from fastbin._sources.box_files import key_of
from fastbin._sources.sample import Sample
from fastbin._steps.geometry import fixed_size
from fastbin._steps.step import Geometry
from fastbin._store.tensors import TensorFile

_WANTED = "heatmaps of shape ({0}, height, width), or ({0}, 3) with x and y in the tensor's pixels and a score"


class _Pose(NamedTuple):
    keypoints: np.ndarray  # x and y in the image, and the peak.
    score: float
    area: float  # Of what the tensor shows.
    category: int


class PoseScorer:
    """Making it raises the refusals. `metric` has the flags of `score keypoints`."""

    def __init__(self, results: Predictions, metric: Any) -> None:
        record = results.inputs.record
        if not record:
            raise RefusedError(
                "the boxes' positions in their images are not recorded", "give the tensors with --inputs"
            )
        size = fixed_size(record.recipe.steps)
        if not size or is_tiled(record.recipe) or function_of(record.recipe):
            raise RefusedError(
                f"{record.path} has tiles, a function or no fixed size, so its heatmaps cannot be mapped to images",
                "convert with a recipe such as --preset hrnet",
            )
        self._results = results
        self._record = record
        self._metric = metric
        self._size = size
        if self._geometry(results.samples[0]).scale_x < 0:
            raise RefusedError(f"{record.path} holds mirrored tensors", "give their results with --mirrored")
        self._truth = truth = Annotations(Path(metric.annotations), record.manifest.source)
        self._sigmas = self._checked_sigmas()
        self._images = {one.image: truth.image_of(Sample(one.image, size=one.size)) for one in results.samples}
        self._categories = self._posed_categories()
        self._images |= self._images_without_boxes()
        scored = {image["id"] for image in self._images.values()}
        left_out = [image for image in truth.images if image["id"] not in scored and len(self._annotated(image)[0])]
        if left_out:
            results.parts.append(f"{len(left_out):,} image(s) with keypoints in {truth.path} are not scored")
        self._heatmaps: list[Heatmaps] = []
        self._functions: list[Postprocessor] = []
        self._add_pass(results)
        if metric.mirrored:
            self._partners = mirror_partners(truth.path, truth.keypoints, metric.flip_pairs)
            mirrored, self._mirrors = open_mirrored(results, Path(metric.mirrored), metric.mirrored_inputs)
            self._add_pass(mirrored)
        self._to_draw = ImagesToDraw(metric.draw, results, metric.images) if metric.draw else None

    def _geometry(self, sample: Sample) -> Geometry:
        return sample.geometry(self._record.recipe.steps)

    def _checked_sigmas(self) -> np.ndarray:
        count = self._truth.keypoints
        if not count:
            raise RefusedError(
                f"{self._truth.path} has no keypoints", "give a file such as person_keypoints_val2017.json"
            )
        sigmas = np.array(self._metric.sigmas or COCO_SIGMAS)
        if len(sigmas) != count or sigmas.min() <= 0:
            raise RefusedError(
                f"{self._truth.path} has {count} keypoints per object, and OKS needs a sigma above 0 for each",
                f"give {count} with --sigmas",
            )
        return sigmas

    def _posed_categories(self) -> dict[Any, int]:
        """The evaluation's category for each label that has keypoints. As in HRNet, other boxes do not count."""
        truth = self._truth
        posed = {one["category_id"]: one for image in truth.images for one in truth.objects(image) if _is_posed(one)}
        categories: dict[Any, int] = {key_of(truth.written_ids(one)["category_id"]): id for id, one in posed.items()}
        labels = [sample.label for sample in self._results.samples]
        if "boxes" not in self._record.manifest.source.options and len(posed) == 1:
            return dict.fromkeys(labels, *posed)
        others = sum(label not in categories for label in labels)
        if others == len(labels):
            raise RefusedError(
                f"no box of {self._record.path} has a category with keypoints in {truth.path}: "
                f"{', '.join(map(str, categories)) or 'none has any'}",
                "convert boxes that have the category ids of these annotations",
            )
        if others:
            logging.getLogger("fastbin").info("%s boxes of categories with no keypoints are skipped", f"{others:,}")
        return categories

    def _images_without_boxes(self) -> dict[str, CocoEntry]:
        """Where a detector found nobody, the annotated persons count as missed."""
        manifest = self._record.manifest
        source = manifest.source
        complete = self._results.images == sum(len(file.samples) for file in self._results.inputs.files)
        if source.options.get("boxes") in (None, *BOX_WORDS) or not complete or self._record.shortfall():
            return {}
        chosen = manifest.limit or source.options.keys() & {"include", "sample"}
        if not chosen and Path(source.path).name == self._truth.path.name and self._truth.form == "coco":
            known = {image["id"] for image in self._images.values()}
            return {f"image {image['id']}": image for image in self._truth.images if image["id"] not in known}
        moved = self._metric.images
        names = open_source(source.found_again(moved and str(moved))).names
        if manifest.limit and manifest.limit <= self._results.images:
            names = names[: max((at + 1 for at, name in enumerate(names) if name in self._images), default=0)]
        images = {}
        for name in names:
            with contextlib.suppress(RefusedError):  # An image with no annotation and no box changes nothing.
                images[name] = self._truth.image_of(Sample(name))
        return images

    def _add_pass(self, results: Predictions) -> None:
        if self._metric.postprocess:
            self._functions.append(Postprocessor(self._metric.postprocess, results))
        else:
            layout = self._record.recipe.layout
            self._heatmaps.append(Heatmaps(results, self._truth.keypoints, self._size, layout, self._metric.heatmaps))

    def _answer(self, answer: Any, sample: Sample) -> np.ndarray:
        array = np.asarray(answer, np.float32)
        count = self._truth.keypoints
        if not (array.ndim == 3 and len(array) == count and array.size) and array.shape != (count, 3):
            raise ValueError(f"its shape is {array.shape}")
        if not np.isfinite(array).all():
            raise ValueError("it holds NaN or infinity")
        if array.ndim < 3 and self._metric.mirrored:
            raise ValueError("--mirrored takes the mean of heatmaps, and these are coordinates")
        return array

    def _poses(self, batch: TensorFile) -> list[_Pose]:
        batches = [batch, self._mirrors[batch.name]] if self._metric.mirrored else [batch]
        wanted = _WANTED.format(self._truth.keypoints)
        passes: list[Any] = [reader.of(each) for reader, each in zip(self._heatmaps, batches, strict=False)]
        passes += [one.of(each, self._answer, wanted) for one, each in zip(self._functions, batches, strict=False)]
        poses = []
        for sample, maps, *mirrored in zip(batch.samples, *passes, strict=True):
            if mirrored and mirrored[0].shape != maps.shape:
                raise RefusedError(
                    f"the two passes give heatmaps of different shapes for {sample.name}", "run one model"
                )
            maps = with_mirrored(maps, mirrored[0], self._partners) if mirrored else maps
            keypoints = peaks(maps, self._size) if maps.ndim == 3 else maps.astype(np.float64)
            at = self._geometry(sample)
            keypoints[:, :2] = (keypoints[:, :2] - (at.offset_x, at.offset_y)) / (at.scale_x, at.scale_y)
            found = keypoints[keypoints[:, 2] > np.float32(VISIBLE), 2]
            box_score = getattr(sample.region, "score", None)
            score = (found.mean() if len(found) else 0.0) * (1 if box_score is None else box_score)
            area = at.width * at.height / (at.scale_x * at.scale_y)
            poses.append(_Pose(keypoints, score, area, self._categories.get(sample.label, -1)))
        return poses

    def _after_nms(self, poses: list[_Pose]) -> list[_Pose]:
        waiting = sorted(poses, key=lambda pose: pose.score)
        kept = []
        while waiting:
            kept.append(best := waiting.pop())
            if waiting:
                areas = (np.array([pose.area for pose in waiting]) + best.area) / 2
                alike = oks(best.keypoints, np.array([pose.keypoints for pose in waiting]), areas, self._sigmas)
                apart = (alike.mean(axis=1) <= self._metric.oks_threshold).tolist()
                waiting = [one for one, far in zip(waiting, apart, strict=True) if far or one.category != best.category]
        return kept

    def _annotated(self, image: CocoEntry) -> tuple[np.ndarray, np.ndarray]:
        """The keypoints and the areas of those that can be found."""
        objects = list(filter(_is_posed, self._truth.objects(image)))
        try:
            keypoints = np.array([one["keypoints"] for one in objects], float)
            return keypoints.reshape(len(objects), self._truth.keypoints, 3), np.array([one["area"] for one in objects])
        except (ValueError, TypeError):
            raise RefusedError(
                f"{self._truth.path}: an object in {image['file_name']} must have {self._truth.keypoints} keypoints",
                "give each keypoint as x, y and its visibility",
            ) from None

    def _badness(self, image: CocoEntry, keypoints: np.ndarray) -> float:
        """By how much the best pose for each annotated one falls short of it."""
        total = 0.0
        for pose, area in zip(*self._annotated(image), strict=True):
            alike = oks(pose, keypoints, np.array([area]), self._sigmas)[:, pose[:, 2] > 0]
            total += 1 - alike.mean(axis=1).max(initial=0)
        return total

    def measure(self) -> MetricTable:
        by_image = collections.defaultdict[str, list[_Pose]](list)
        for batch, poses in self._results.map(self._poses):
            for sample, pose in zip(batch.samples, poses, strict=True):
                by_image[sample.image] += [pose] * (pose.category >= 0)
        sizes = {sample.image: sample.size for sample in self._results.samples}
        evaluation = CocoEvaluation(self._truth, ["keypoints"], False, self._sigmas.tolist())
        badness = []
        for name, image in self._images.items():
            poses = self._after_nms(by_image.pop(name, []))
            keypoints = np.array([pose.keypoints for pose in poses]).reshape(-1, self._truth.keypoints, 3)
            # COCO takes a pose's area from the box around its keypoints.
            boxes = np.hstack([keypoints[..., :2].min(axis=1), keypoints[..., :2].max(axis=1)])
            scores = np.array([pose.score for pose in poses])
            labels = np.array([pose.category for pose in poses], np.int64)
            evaluation.add(image, Detections(boxes=boxes, scores=scores, labels=labels, keypoints=keypoints))
            if self._to_draw or self._results.wants_image_scores:
                badness.append(self._badness(image, keypoints))
            if self._to_draw and name in sizes:
                self._to_draw.offer(Sample(name, size=sizes[name]), badness[-1], keypoints)
        metrics = evaluation.metrics()
        if self._results.wants_image_scores:
            images = [Sample(name, size=sizes.get(name)) for name in self._images]
            answer = "the poses lack {:.3f} of OKS in all".format
            self._results.image_scores = ImageScores(
                images, -np.array(badness), lambda at: answer(badness[at]), evaluation.of_subsets
            )
        if self._to_draw:
            limbs = stated(self._truth.path, "skeleton")
            self._to_draw.draw(
                lambda one, found, photo: draw_poses(photo, found, self._annotated(self._images[one.image])[0], limbs)
            )
        read_as = self._heatmaps[0].output.describe() if self._heatmaps else {}
        table = self._results.report(
            **metrics, boxes=self._results.images, mirrored=bool(self._metric.mirrored), **read_as
        )
        return table | {"images": len(self._images)}


def _is_posed(one: CocoEntry) -> bool:
    return bool(one.get("num_keypoints")) and not one["iscrowd"]
