import joblib
import pytest

from harness.exceptions import InputError
from harness.utils.parallel import resolve_job_count


@pytest.mark.parametrize("jobs", [1, 3, -1, -2, -50])
def test_job_count_follows_joblib(jobs):
    assert resolve_job_count(jobs) == joblib.effective_n_jobs(jobs)


def test_default_job_count_respects_a_cpu_limit(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert resolve_job_count(None) == 1


@pytest.mark.parametrize("jobs", [0, 5000])
def test_invalid_job_count_is_rejected(jobs):
    with pytest.raises(InputError, match=f"got {jobs}"):
        resolve_job_count(jobs)
