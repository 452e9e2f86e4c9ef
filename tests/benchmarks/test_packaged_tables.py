import numpy as np
import pandas as pd

from benchmarks.datasets.packaged_tables import MAX_ROWS, SUITES, Recipe


def test_a_recipe_gives_the_layout_of_a_folder_of_tables():
    raw = pd.DataFrame(
        {
            "rownames": [1, 2, 3],
            "leak": [1, 0, 1],
            "shop": [10, 20, 30],
            "size": ["small", "big", "big"],
            "town": ["a", None, "b"],
            "y": [0.5, 1.5, 2.5],
            "sold": ["yes", "no", None],
        }
    )
    recipe = Recipe(
        "", "", "sold", "", drop="leak", codes="shop", ordered={"size": ["small", "big"]}
    )
    expected = {
        "shop": pd.Categorical(["10", "20"]),
        "size": pd.Categorical(["small", "big"], ["small", "big"], ordered=True),
        "town": pd.Categorical(["a", None]),
        "y_feature": [0.5, 1.5],
        "y": [1, 0],
    }
    frame = recipe.prepare(raw, is_regression=False).sort_values("shop", ignore_index=True)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(expected))


def test_a_long_table_is_sampled_from_end_to_end():
    rows = np.arange(2 * MAX_ROWS)
    raw = pd.DataFrame({"rownames": rows, "x": rows, "price": rows})
    frame = Recipe("", "", "price", "").prepare(raw, is_regression=True)
    assert len(frame) == MAX_ROWS < frame.x.max()
    np.testing.assert_array_equal(frame.x, frame.y)


def test_no_held_back_table_moves_to_the_tuning_suite():
    held_back = {"BEPS", "Chile", "email", "leaf_id_flavia", "OJ", "VerbAgg"}
    held_back |= {"r_College", "r_concrete", "r_flights", "r_InstEval", "r_Sacramento", "r_Wage"}
    assert held_back <= SUITES["held-back"].keys() - SUITES["tuning"].keys()
