"""A worker's share of a fit, without a cluster."""

from gpu_rf import RandomForestClassifier
from gpu_rf.dask.worker_fit import WorkerFit
from gpu_rf.estimators.fitting import recipe_of
from gpu_rf.training.placement import Placement
from tests.dask.support import sorted_by_label


def test_all_tasks_share_one_backend_and_so_one_memory_budget(monkeypatch):
    def backend(placement, matrix, backend=Placement.backend):
        opened.append(placement)
        return backend(placement, matrix)

    recipe = recipe_of(RandomForestClassifier(2, oob_score=True, device="cpu", n_jobs=1))
    plan, matrix = recipe.plan_fit(*sorted_by_label())
    worker = WorkerFit(recipe, plan, recipe.placement.backend(matrix).encode_to_host(matrix))
    opened = []
    monkeypatch.setattr(Placement, "backend", backend)
    parts = [worker.grow(range(1)), worker.grow(range(1, 2))]
    assert len(worker.scores(0, parts).curve) == 2
    assert len(opened) == 1
