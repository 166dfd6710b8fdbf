import shutil
from pathlib import Path

import cv2
import pytest
from torch.utils.data import DataLoader
from torchvision.transforms import functional

from tests.support import save, tensors

NAMES = [f"{vehicle:04}_c{camera:03}_00030600_0.jpg" for vehicle, camera in ((9, 1), (2, 12), (30, 3), (4, 4), (5, 2))]
ROWS = [f"{name},{int(name[:4])},1,2," + ",".join(["0.5"] * 108) for name in NAMES]
CLEAN = "\n".join(ROWS) + "\n"


@pytest.fixture(autouse=True)
def dataset(here):
    for part in ("query", "test"):
        for number, name in enumerate(NAMES):
            save(f"data/veri/image_{part}/{name}", 90 + 101 * number, 300 - 53 * number, number + len(part))
        Path(f"data/veri/label_{part}.csv").write_text(CLEAN)


def by_dataloader(folder, names, batch_size=1):
    def tensor(name):
        image = cv2.resize(cv2.cvtColor(cv2.imread(f"{folder}/{name}"), cv2.COLOR_BGR2RGB), (256, 256))
        return functional.normalize(functional.to_tensor(image), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    loader = DataLoader([tensor(name) for name in names], batch_size)
    return {f"{index}.bin": batch.numpy().tobytes() for index, batch in enumerate(loader)}


@pytest.mark.parametrize("writer", ["mmap", "write"])
@pytest.mark.parametrize("batch_size", [1, 2, 5, 8])
def test_equals_the_dataloader(cli, batch_size, writer):
    assert cli(f"veri --root data --test-batch {batch_size} --writer {writer}").code == 0
    assert tensors("prep_dataset_query") == by_dataloader("data/veri/image_query", NAMES, batch_size)
    assert tensors("prep_dataset_gallery") == by_dataloader("data/veri/image_test", NAMES, batch_size)


def test_ids_go_into_a_table_in_which_names_stay_text(cli):
    save("data/veri/image_query/=1+1.jpg")
    Path("data/veri/label_query.csv").write_text(f"{ROWS[1]}\n{ROWS[0]}\n=1+1.jpg,7\n")
    result = cli("veri --root data --test_batch 2 --save_query q/")
    assert "3 image(s)" in result.err and "left out" in result.err
    assert Path("q_ids.csv").read_text().splitlines() == [
        "file,slot,image,vehicle_id,camera_id",
        f"0.bin,0,{NAMES[1]},2,12",
        f"0.bin,1,{NAMES[0]},9,1",
        "1.bin,0,'=1+1.jpg,7,",
    ]


def test_falls_back_to_the_name_list_then_to_sorted_names(cli):
    for part in ("query", "test"):
        Path(f"data/veri/label_{part}.csv").unlink()
    Path("data/veri/name_query.txt").write_text("\n".join(NAMES[::-1]))
    shutil.move("data/veri/image_test", "elsewhere")
    result = cli("veri --root data --gallery_dir elsewhere")
    assert "name_query.txt" in result.err and "elsewhere: in the order of their sorted names" in result.err
    assert tensors("prep_dataset_query") == by_dataloader("data/veri/image_query", NAMES[::-1])
    assert tensors("prep_dataset_gallery") == by_dataloader("elsewhere", sorted(NAMES))


def test_a_missing_image_costs_its_batch_and_shifts_nothing(cli):
    wanted = by_dataloader("data/veri/image_query", NAMES, 2)
    Path("data/veri/image_query", NAMES[2]).unlink()
    result = cli("veri --root data --test-batch 2")
    assert result.code == 1 and f"{NAMES[2]}: the file is missing" in result.err
    assert tensors("prep_dataset_query") == {name: wanted[name] for name in ("0.bin", "2.bin")}
    assert Path("prep_dataset_query_ids.csv").read_text().splitlines()[-1] == f"2.bin,0,{NAMES[4]},5,2"


SAVED = {
    "bom-crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode(),
    "utf-16-tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";").replace("0.5", "0,5").encode(),
    "title-and-header": f"VeRi query, 2019\n\nfile,vid,colour,type\n{CLEAN}".encode(),
    "blank-lines-and-spaces": CLEAN.replace(",", " , ").replace("\n", " \n\n,,,\n ").encode(),
    "quoted": "".join('"' + row.replace(",", '","') + '"\n' for row in ROWS).encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_label_file_reads_the_same_however_it_was_saved(cli, form):
    Path("data/veri/label_query.csv").write_bytes(SAVED[form])
    assert cli("veri --root data").code == 0
    assert tensors("prep_dataset_query") == by_dataloader("data/veri/image_query", NAMES)
    assert Path("prep_dataset_query_ids.csv").read_text() == Path("prep_dataset_gallery_ids.csv").read_text()


@pytest.mark.parametrize(("row", "message"), [("total,5", "names no image"), (f"{NAMES[0]},red", "'red' is not")])
def test_a_bad_gallery_row_is_refused_by_line_before_the_query_is_written(cli, row, message):
    Path("data/veri/label_test.csv").write_text(f"{ROWS[0]}\n{row}\n")
    result = cli("veri --root data")
    assert result.code == 2 and "label_test.csv, line 2" in result.err and message in result.err
    assert not Path("prep_dataset_query").exists()
