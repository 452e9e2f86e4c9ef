"""The fitted attributes that have an entry for each training row, which `save` leaves out."""

from collections.abc import Mapping
from typing import Any

_OF_BAGS = ("row_weights_", "row_groups_", "row_classes_")
BY_ROW = (*_OF_BAGS, "oob_prediction_", "oob_decision_function_", "leaves_", "targets_")
# What a model that was saved without those has in their place.
IN_THEIR_PLACE = ("weights_hash_", "ranked_rows_")
HOW_TO_KEEP = "A model file has them only after save(path, keep_rows=True), or with --keep-rows."


class ByRow:
    """Declares such an attribute, to say why it may be absent. An instance's own value hides it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self._name!r}. Its values are for each "
            f"training row, and come from a fit that computes them. {HOW_TO_KEEP}"
        )


def without_rows(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, less all that are about its training rows."""
    return {k: value for k, value in attributes.items() if k not in BY_ROW + IN_THEIR_PLACE}
