"""A seed gives the results that are on record, on every backend."""

import json

import pytest

from tests.seeded.cases import CASES, HASHES, hashes

RECORDED = json.loads(HASHES.read_text())


@pytest.mark.parametrize("name", CASES)
def test_on_the_cpu(name):
    assert hashes(name, "cpu") == RECORDED[name]


@pytest.mark.parametrize("name", CASES)
def test_on_cuda(cuda, name):
    assert hashes(name, "cuda") == RECORDED[name]
