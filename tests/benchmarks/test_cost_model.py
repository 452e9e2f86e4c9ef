import numpy as np
import pytest

from benchmarks import cost_model


@pytest.mark.parametrize(("n_features", "n_drawn"), [(28, 5), (220, 14), (16, 16), (17, 1)])
def test_the_sectors_of_a_row_match_a_simulation(n_features, n_drawn):
    rng = np.random.default_rng(0)
    drawn = (rng.permutation(n_features)[:n_drawn] for _ in range(4000))
    sectors = np.mean([len(set(features // 16)) for features in drawn])
    expected = cost_model.code_bytes_touched(n_features, 2, n_drawn)
    assert expected == pytest.approx(32 * sectors, rel=0.02)


def test_the_command_gives_a_row_whose_traffic_is_above_its_floor(capsys):
    cost_model.main(["--cases", "small", "--scale", "0.1", "--trees", "100000"])
    name, *figures = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    depth, _, features, search, partition, floor, _, _ = map(float, figures)
    assert name == "small"
    assert depth > 5
    assert features + search + partition > floor > 0
