import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import fastbin
from fastbin._kernels.prepared import PreparedImages
from tests.support import images, save

RECIPE = fastbin.preset("imagenet", size=28)


def test_every_public_name_resolves():
    assert [name for name in fastbin.__all__ if getattr(fastbin, name, None) is None] == []


def test_a_path_bytes_an_array_and_a_pil_image_give_one_tensor(here):
    path = save("a.png")
    array = np.asarray(Image.open(path))
    forms = [path, str(path), path.read_bytes(), array, np.asfortranarray(array), Image.open(path).convert("RGBA")]
    assert len({RECIPE(form).tobytes() for form in forms}) == 1
    assert RECIPE(array[:, :, 0]).tobytes() == RECIPE(Image.fromarray(array[:, :, 0])).tobytes()


def test_out_is_filled_in_place_or_refused(here):
    path, batch = save("a.png"), np.zeros((2, 3, 28, 28), np.float32)
    RECIPE(path, out=batch[1])
    assert batch[1].tobytes() == RECIPE(path).tobytes() and not batch[0].any()
    for wrong in (batch, batch[0].astype(np.float64), batch[0, :, ::-1], np.broadcast_to(batch[0], (3, 28, 28))):
        with pytest.raises(fastbin.RefusedError, match="C-contiguous float32 array of shape"):
            RECIPE(path, out=wrong)


@pytest.mark.parametrize("array", [np.zeros((4, 4, 3)), np.zeros((3, 4, 4), np.uint8), np.zeros((0, 4, 3), np.uint8)])
def test_an_array_that_is_no_image_is_refused(array):
    with pytest.raises(fastbin.ImageError, match="expected uint8 pixels"):
        RECIPE(array)


def test_convert_reports_and_the_folder_opens_as_arrays(here, caplog):
    paths, seen = images("in/a", 11), []
    paths[0].write_bytes(b"")
    report = fastbin.convert("in", "out", RECIPE, names="index", progress=lambda *counts: seen.append(counts))
    assert (report.ok, report.images, report.converted, report.unwritten, seen[-1]) == (False, 11, 10, 1, (11, 11))
    assert report.failures[0].image == str(paths[0].resolve()) and "000.jpg: the file is empty" in caplog.text
    output = fastbin.open_output("out")
    assert list(output) == [f"{n}.bin" for n in range(1, 11)]
    assert output["10.bin"].tobytes() == RECIPE(paths[10]).tobytes() and output["10.bin"].shape == (3, 28, 28)
    assert (output.sources("10.bin"), output.labels("10.bin")) == (["a/010.jpg"], [0])
    Path("out/3.bin").write_bytes(b"cut")
    with pytest.raises(fastbin.FastbinError, match="has 3 bytes instead of 9,408"):
        output["3.bin"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_recipe_is_a_datasets_transform(here, method):
    paths = images("in/a", 4)
    wanted = b"".join(map(RECIPE, paths))
    loader = DataLoader(ImageFolder("in", RECIPE), 2, num_workers=2, multiprocessing_context=method)
    assert b"".join(x.numpy().tobytes() for x, _ in loader) == wanted


class TestStream:
    @pytest.mark.parametrize("workers", [1, 3])
    @pytest.mark.parametrize("batch_size", [1, 7, 100])
    def test_batches_come_in_order_and_stay_valid(self, here, batch_size, workers):
        paths = images("in/a", 150) + images("in/b", 100)
        # Views are kept and the rest dropped, so that memory which is reused too early would show.
        kept = [
            (batch.tensors[0, 1], batch.names[0], batch.labels[0], len(batch.tensors))
            for batch in fastbin.stream("in", RECIPE, batch_size=batch_size, workers=workers)
        ]
        assert sum(size for *_, size in kept) == 250
        for (view, name, label, _), path in zip(kept, paths[::batch_size], strict=True):
            assert (view.tobytes(), f"in/{name}", label) == (
                RECIPE(path)[1].tobytes(),
                str(path),
                int("/b/" in str(path)),
            )

    def test_takes_paths_and_varying_shapes(self, here):
        paths = [save("b.png", 9, 7), save("a.png", 20, 30)]
        assert [batch.tensors.shape for batch in fastbin.stream(paths, "facenet")] == [(1, 3, 7, 9), (1, 3, 30, 20)]

    def test_a_bad_image_raises_when_its_batch_is_due(self, here):
        images("in", 9)[5].write_bytes(b"")
        batches = fastbin.stream("in", RECIPE, batch_size=2)
        assert [next(batches).names for _ in range(2)][-1] == ["002.jpg", "003.jpg"]
        with pytest.raises(fastbin.ImageError, match=r"005\.jpg: the file is empty"):
            next(batches)

    def test_runs_only_a_little_ahead_and_stops_when_closed(self, here, monkeypatch):
        recipe, rendered, render = fastbin.preset("retinamask"), [], PreparedImages.render
        paths = [save("a.jpg")] * 200
        recipe(paths[0])
        monkeypatch.setattr(PreparedImages, "render", lambda *given: (rendered.append(len(given[0])), render(*given)))
        batches = fastbin.stream(paths, recipe, workers=2)
        next(batches)
        time.sleep(0.5)
        batches.close()
        assert sum(rendered) < 10
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("fastbin_")]
