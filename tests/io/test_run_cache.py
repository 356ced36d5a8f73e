import numpy as np
import pytest

from helpers.io.run_cache import RUN_CACHE_VARIABLE, cache_during_run


@pytest.mark.parametrize(("is_run", "expected_call_count"), [(True, 3), (False, 4)])
def test_equal_arguments_share_result_only_during_run(is_run, expected_call_count, tmp_path, monkeypatch):
    monkeypatch.setenv(RUN_CACHE_VARIABLE, str(tmp_path) if is_run else "")
    calls = []

    @cache_during_run
    def scale_values(values, factor=1):
        calls.append(factor)
        return values * factor

    scale_values(np.ones(2))[:] = 9
    results = [scale_values(np.ones(2)), scale_values(np.zeros(2)), scale_values(np.ones(2), factor=2)]
    assert np.array(results).tolist() == [[1, 1], [0, 0], [2, 2]]
    assert len(calls) == expected_call_count
