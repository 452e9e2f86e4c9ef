"""How a forest that takes only numbers is given a frame's text and categories."""

from typing import Any

import numpy as np

# The rarest levels of a column share one, so that a column of ids does not become thousands.
MAX_ONE_HOT_COLUMNS = 100


def after_encoding(forest: Any, X: Any, encoding: str) -> Any:
    """A pipeline if `X` needs one. Ordered categories become their codes under either encoding."""
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

    text = list(X.select_dtypes(exclude=["number", "bool"])) if hasattr(X, "columns") else []
    if not text:
        return forest
    if encoding == "one-hot":
        coded = ordered_categories(X)
        encoder = OneHotEncoder(
            handle_unknown="ignore", sparse_output=False, max_categories=MAX_ONE_HOT_COLUMNS
        )
    else:
        # OrdinalEncoder would sort the levels by name, and lose their order.
        coded = list(X.select_dtypes("category"))
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    columns = make_column_transformer(
        (FunctionTransformer(category_codes), coded),
        (encoder, [name for name in text if name not in coded]),
        remainder="passthrough",
    )
    return make_pipeline(columns, forest)


def ordered_categories(frame: Any) -> list[str]:
    return [name for name, dtype in frame.dtypes.items() if getattr(dtype, "ordered", False)]


def category_codes(frame: Any) -> Any:
    """NaN where a value is missing."""
    return frame.apply(lambda column: column.cat.codes.where(column.notna()).astype(np.float32))
