import pytest

from gpu_rf.core.criteria import Criterion
from gpu_rf.kernels import constant
from gpu_rf.kernels.declarations import Declarations
from gpu_rf.kernels.source import Variant, declared_defines


def test_every_criterion_has_a_kernel_variant_of_its_own_task():
    assert declared_defines("growing/criteria.cuh")["CRITERION"] == [c.name for c in Criterion]
    assert {c for c in Criterion if c.is_regression} == {Criterion.VARIANCE, Criterion.POISSON}


@pytest.mark.parametrize(
    ("criterion", "is_regression"), [("5", False), ("(1 | IS_REGRESSION)", True)]
)
def test_a_new_criterions_task_follows_its_traits_and_not_its_number(criterion, is_regression):
    source = Variant("growing/criteria.cuh", (("CRITERION", criterion),)).source
    assert bool(Declarations(source).constant("REGRESSION")) == is_regression


def test_a_constant_that_the_source_lacks_is_an_error():
    assert constant("predicting/leaves.cuh", "CONFIDENCE") == 2
    with pytest.raises(KeyError, match="UNANIMOUS"):
        constant("predicting/leaves.cuh", "UNANIMOUS")
