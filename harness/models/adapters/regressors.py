"""Builders of the regressors that are not neural networks. Each imports its library when called."""

import ctypes
from typing import Any, Self

import numpy as np

from harness.utils.seeds import draw_indices

# CatBoost would allocate 95% of GPU memory, while other workers train networks on the same GPU.
CATBOOST_GPU_MEMORY_FRACTION = 0.3
ROCKET_BATCH_SIZE = 4096
# Each training row takes 16 kB for its 2,000 features.
ROCKET_MAX_ROW_COUNT = 50_000


class SubsampledRegressor:
    """Fits `estimator` on a random sample of at most `max_row_count` rows."""

    def __init__(self, estimator: Any, max_row_count: int, seed: int) -> None:
        self.estimator = estimator
        self.max_row_count = max_row_count
        self.seed = seed

    def fit(self, features: np.ndarray, label: np.ndarray) -> Self:
        """Fit the estimator on the sample, and expose its `predict`."""
        indices = draw_indices(len(label), self.max_row_count, self.seed)
        self.predict = self.estimator.fit(features[indices], label[indices]).predict
        return self


def _make_transform_pipeline(transform: Any, *steps: Any) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    return make_pipeline(FunctionTransformer(lambda windows: transform(np.asarray(windows))), *steps)


def build_mean_regressor() -> Any:
    """Build a regressor that predicts the mean training label."""
    from sklearn.dummy import DummyRegressor

    return DummyRegressor()


def build_elastic_net(**params: Any) -> Any:
    """Build scikit-learn's `ElasticNet` with `params`."""
    from sklearn.linear_model import ElasticNet

    return ElasticNet(max_iter=2000, **params)


def build_random_forest(seed: int, **params: Any) -> Any:
    """Build scikit-learn's `RandomForestRegressor` with `params`."""
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(random_state=seed, **params)


def build_xgboost(seed: int, **params: Any) -> Any:
    """Build a single-threaded `XGBRegressor` with `params`, on the GPU if one is usable."""
    import xgboost

    use_gpu = xgboost.build_info().get("USE_CUDA") and _has_gpu()
    return xgboost.XGBRegressor(random_state=seed, n_jobs=1, device="cuda" if use_gpu else "cpu", **params)


def _has_gpu() -> bool:
    """Query the CUDA driver: nvidia-smi lists devices that a job may not use, and the libraries print errors."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    device_count = ctypes.c_int()
    return (
        not driver.cuInit(0)
        and not driver.cuDeviceGetCount(ctypes.pointer(device_count))
        and device_count.value > 0
    )


def build_catboost(seed: int, **params: Any) -> Any:
    """Build a `CatBoostRegressor` on flattened windows with `params`, on the GPU if one is usable."""
    from catboost import CatBoostRegressor

    runtime_params = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    device_params = (
        {"task_type": "GPU", "devices": "0", "gpu_ram_part": CATBOOST_GPU_MEMORY_FRACTION}
        if _has_gpu()
        else {}
    )
    model = CatBoostRegressor(depth=6, random_seed=seed, **device_params, **runtime_params, **params)
    return _make_transform_pipeline(lambda windows: windows.reshape(len(windows), -1), model)


def build_tabpfn(rows: int, seed: int) -> Any:
    """Build a TabPFN v2 regressor that is fitted on at most `rows` rows."""
    from tabpfn import TabPFNRegressor
    from tabpfn.constants import ModelVersion

    # The UniFPE study's weights. Later ones also need a licence to be accepted in a browser.
    model = TabPFNRegressor.create_default_for_version(ModelVersion.V2, n_estimators=2, random_state=seed)
    return SubsampledRegressor(model, rows, seed)


def build_rocket(alpha: float, seed: int) -> Any:
    """Build a `RocketRegressor` that is fitted on at most `ROCKET_MAX_ROW_COUNT` rows."""
    return SubsampledRegressor(RocketRegressor(alpha, seed), ROCKET_MAX_ROW_COUNT, seed)


class RocketRegressor:
    """ROCKET: 1,000 random convolutions of the window, followed by a ridge regression with penalty `alpha`."""

    def __init__(self, alpha: float, seed: int) -> None:
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from sktime.transformations.rocket import Rocket

        # Normalising each window would remove its mean, which carries the degradation signal.
        self.kernels = Rocket(1000, normalise=False, random_state=seed)
        self.regression = make_pipeline(StandardScaler(copy=False), Ridge(alpha, copy_X=False))

    def _transform_windows(self, windows: Any) -> np.ndarray:
        # sktime expects (n_samples, n_features, n_times).
        batches = (
            windows[start : start + ROCKET_BATCH_SIZE].transpose(0, 2, 1).copy()
            for start in range(0, len(windows), ROCKET_BATCH_SIZE)
        )
        return np.concatenate([self.kernels.transform(batch) for batch in batches], dtype=np.float64)

    def fit(self, windows: Any, label: np.ndarray) -> Self:
        """Fit on `windows` of shape (n_samples, n_times, n_features)."""
        self.kernels.fit(windows[:2].transpose(0, 2, 1).copy())
        self.regression.fit(self._transform_windows(windows), label)
        return self

    def predict(self, windows: np.ndarray) -> np.ndarray:
        """Return the predicted label of each window."""
        return self.regression.predict(self._transform_windows(windows))
