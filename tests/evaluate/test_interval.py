"""The 95% interval holds the true drop in about 95 of 100 draws."""

import numpy as np
import pytest
from scipy import stats

from fastbin._score.image_scores import ImageScores, drop_interval

DRAWS = 1000


def scores(values, of_subsets=None):
    return ImageScores([], values, str, of_subsets)


def coverage(draw, truth):
    random = np.random.default_rng(0)
    intervals = [drop_interval(*draw(random)) for _ in range(DRAWS)]
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize(("count", "lost", "gained"), [(200, 0.02, 0.01), (50, 0.2, 0.05), (2000, 0.005, 0)])
def test_of_right_and_wrong_answers(count, lost, gained):
    def draw(random):
        kind = random.choice(4, count, p=[lost, gained, 0.2, 0.8 - lost - gained])
        baseline, model = np.isin(kind, [0, 3]), np.isin(kind, [1, 3])
        return scores(baseline), scores(model), baseline.mean() - model.mean()

    assert 0.93 <= coverage(draw, lost - gained) <= 0.995


@pytest.mark.parametrize("count", [5, 40])
def test_of_a_mean_it_is_the_paired_t_interval(count):
    baseline, model = np.random.default_rng(0).normal(30, 2, (2, count))
    interval = drop_interval(scores(baseline), scores(model), np.mean(baseline - model))
    assert interval == pytest.approx(stats.ttest_rel(baseline, model).confidence_interval(), rel=2e-3)


def test_of_a_ratio_of_sums_such_as_iou():
    def draw(random):
        union = random.uniform(1, 9, 90)
        sides = [union * (shared := random.uniform(0.5, 0.9, 90)), union * shared * random.uniform(0.8, 1, 90)]
        ratios = [lambda subsets, each=each: [each[at].sum() / union[at].sum() for at in subsets] for each in sides]
        return *map(scores, sides, ratios), (sides[0].sum() - sides[1].sum()) / union.sum()

    assert 0.93 <= coverage(draw, 0.7 * 0.1) <= 0.97


def test_images_that_all_agree_claim_no_certainty_and_too_few_give_none():
    low, high = drop_interval(scores(np.ones(20, bool)), scores(np.ones(20, bool)), 0)
    assert low < -0.05 < 0.05 < high
    assert drop_interval(scores(np.ones(4)), scores(np.zeros(4)), 1) is None
