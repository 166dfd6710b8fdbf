"""Re-identification and face pairs, against loops that follow the definitions."""

from pathlib import Path

import numpy as np
import pytest

import fastbin
from tests.score.cases import converted, fails, report_of, write_batches, write_result


def vehicles(count, random, centres):
    ids, cameras = random.integers(0, len(centres), count), random.integers(1, 3, count)
    names = [f"{ids[n]:04}_c{cameras[n]:03}_{n:08}_0.jpg" for n in range(count)]
    # Far from the origin, where a careless float32 distance loses its digits.
    return names, ids, cameras, (centres[ids] + random.normal(1000, 1.5, (count, 16))).astype(np.float32)


def ranked(query, gallery):
    precisions, firsts = [], []
    for vehicle, camera, feature in zip(*query[1:], strict=True):
        order = np.argsort(((gallery[3].astype(float) - feature) ** 2).sum(axis=1))
        hits = [gallery[1][n] == vehicle for n in order if (gallery[1][n], gallery[2][n]) != (vehicle, camera)]
        if any(hits):
            precisions.append(np.mean([np.mean(hits[: n + 1]) for n, hit in enumerate(hits) if hit]))
            firsts.append(hits.index(True))
    ranks = {f"rank{rank}": np.mean(np.array(firsts) < rank) for rank in (1, 5, 10)}
    return {"map": np.mean(precisions), **ranks, "queries": len(firsts)}


@pytest.mark.parametrize("way", ["--inputs q g", "--labels q_images/list.txt g_images/list.txt --batch-size 4"])
def test_reid(cli, monkeypatch, way):
    monkeypatch.setattr("fastbin._score.metrics.reid._DISTANCES_PER_BLOCK", 200)
    random = np.random.default_rng(3)
    centres = random.normal(0, 1, (12, 16))
    query, gallery = vehicles(18, random, centres), vehicles(41, random, centres)
    for folder, (names, _, _, features) in {"q": query, "g": gallery}.items():
        converted(names, folder, batch_size=4, last_batch="short")
        write_batches(f"{folder}_out", features[:, :5], 4, pad=False)
        write_batches(f"{folder}_out", features, 4, pad=False, output=1)
    report, wanted = report_of(cli("score reid q_out g_out --json", way)), ranked(query, gallery)
    assert 0.1 < wanted["map"] < 0.9 and wanted["queries"] < 18
    assert {key: report[key] for key in wanted} == pytest.approx(wanted, abs=1e-9)
    assert f"map {wanted['map']:.4f}" in cli("score reid q_out g_out", way).out
    Path("g_out/3_1.bin").unlink()
    fails(cli("score reid q_out g_out", way), 2, "g_out/3_1.bin is missing")


def test_market_junk_counts_neither_way_and_normalizing_changes_the_order(here):
    write_result("q", "0001_c1s1_0", np.float32([1, 0]))
    for name, feature in {"-1_c2s1_0": [1, 0], "0002_c2s1_0": [1, 1], "0001_c2s1_0": [9, 0]}.items():
        write_result("g", name, np.float32(feature))
    assert fastbin.score("reid", ["q", "g"])["map"] == 0.5
    assert fastbin.score("reid", ["q", "g"], normalize=True)["map"] == 1


def test_reid_refuses_names_without_a_camera(cli):
    write_result("q", "car", np.float32([1, 0]))
    fails(cli("score reid q q"), 2, "'car'", "camera")


@pytest.fixture
def faces(here):
    random, features, lines = np.random.default_rng(0), {}, ["10\t3"]
    for person in range(8):
        centre = random.normal(0, 1, 32)
        for number in range(1, 4):
            feature = centre + random.normal(0, 1.4, 32)
            features[f"P_{person}/P_{person}_{number:04}.jpg"] = np.float32(feature / np.linalg.norm(feature))
    distances, same = [], random.integers(0, 2, 63).astype(bool)
    for one in same:
        (a, b), (i, j) = random.permutation(8)[:2], random.permutation(3)[:2] + 1
        lines.append(f"P_{a}\t{i}\t{j}" if one else f"P_{a}\t{i}\tP_{b}\t{j}")
        b = a if one else b
        distances.append(((features[f"P_{a}/P_{a}_{i:04}.jpg"] - features[f"P_{b}/P_{b}_{j:04}.jpg"]) ** 2).sum())
    Path("pairs.txt").write_text("\n".join(lines))
    return features, np.array(distances), same


def test_pairs(cli, faces):
    features, distances, same = faces
    converted(list(features), batch_size=5)
    write_batches("out", np.array(list(features.values())), 5)
    folds, fold_of = [], np.repeat(range(10), [7] * 3 + [6] * 7)
    for fold in range(10):
        best = max(range(400), key=lambda step: ((distances < step / 100) == same)[fold_of != fold].sum())
        folds.append(((distances < best / 100) == same)[fold_of == fold].mean())
    report = report_of(cli("score pairs out --inputs bins --pairs pairs.txt --json"))
    assert 0.5 < np.mean(folds) < 1
    assert report["folds"] == pytest.approx(folds) and report["accuracy"] == pytest.approx(np.mean(folds))


def test_pairs_of_a_part_and_bad_lines(cli, faces):
    for name, feature in list(faces[0].items())[3:]:
        write_result("out", Path(name).stem, feature)
    fails(cli("score pairs out --pairs pairs.txt"), 2, "names P_0_", "--partial")
    assert "of the 63 pairs in pairs.txt, as P_0_" in cli("score pairs out --pairs pairs.txt --partial").out
    Path("pairs.txt").write_text(Path("pairs.txt").read_text() + "\nP_1 one 2")
    fails(cli("score pairs out --pairs pairs.txt"), 2, "pairs.txt, line 65")


@pytest.mark.parametrize("line", ["{0} {1} {2}", "{2},{0},{1},checked", "lfw/{0}\tlfw/{1}\t{2}"])
def test_pairs_as_paths_whose_stems_repeat(here, line):
    converted([f"P{person}/{shot}.jpg" for person in range(10) for shot in (1, 2)], batch_size=1)
    write_batches("out", np.eye(16, dtype=np.float32)[:10].repeat(2, axis=0), 1)
    pairs = [(f"P{n}/1.jpg", f"P{(n + step) % 10}/2.jpg", 1 - step) for n in range(10) for step in (0, 1)]
    Path("pairs.txt").write_text("\n".join(line.format(*pair) for pair in pairs))
    report = fastbin.score("pairs", "out", inputs="bins", pairs="pairs.txt")
    assert (report["accuracy"], report["pairs"]) == (1, 20)


@pytest.mark.parametrize("length", [20, 0.03])
def test_features_that_the_thresholds_do_not_fit_are_refused(cli, faces, length):
    for name, feature in faces[0].items():
        write_result("unit", Path(name).stem, feature)
        write_result("out", Path(name).stem, feature * np.float32(length))
    wanted = fastbin.score("pairs", "unit", pairs="pairs.txt")["accuracy"]
    fails(cli("score pairs out --pairs pairs.txt"), 2, "--normalize")
    assert fastbin.score("pairs", "out", pairs="pairs.txt", normalize=True)["accuracy"] == wanted
    assert (
        fastbin.score("pairs", "out", pairs="pairs.txt", postprocess=lambda x, _: x[0] / length)["accuracy"] == wanted
    )


def test_a_function_joins_the_features_of_reid(cli):
    write_result("q", "0001_c1s1_0", np.float32([1, 0]))
    for name, feature in {"0002_c2s1_0": [1, 1], "0001_c2s1_0": [9, 0]}.items():
        write_result("g", name, np.float32(feature))
    assert fastbin.score("reid", ["q", "g"], postprocess=lambda outputs, _: outputs[0] * [0, 1])["map"] == 1
    with pytest.raises(fastbin.FastbinError, match="a vector"):
        fastbin.score("reid", ["q", "g"], postprocess=lambda outputs, _: 3)
