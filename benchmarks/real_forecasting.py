"""The forecaster against its peers on real logs, through `tune` and `predict` with default settings.

    ./run python benchmarks/real_forecasting.py [LOG ...] [--splits 1 2 3 4 5] [--official-test]

Errors are mean absolute errors of the median remaining life. `ratio` is the forecaster's over the better of
boosting and extra trees. Without --official-test, the filters are scored on held-out training runs.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from log_peers import REGRESSORS, predict_peers
from real_logs import LOADERS, MAIN_LOGS, LogSplit, load_official_filter_split, split_log

import harness


def measure_cpu_seconds() -> float:
    """Return the CPU time of this process and of its descendants, whether running or finished."""
    process = psutil.Process()
    return sum(sum(member.cpu_times()[:4]) for member in [process, *process.children(recursive=True)])


def score_forecaster(split: LogSplit, seed: int, use_thresholds: bool = True) -> dict[str, float]:
    """Train and score the forecaster. A blank median is scored as `rul_low`, or else as the longest life."""
    options = split.train.threshold_options if use_thresholds else {}
    with tempfile.TemporaryDirectory() as directory:
        start_time = measure_cpu_seconds()
        result = harness.tune(
            split.train.frame,
            "age",
            "failed",
            unit="unit",
            seed=seed,
            jobs=1,
            out=Path(directory, "run"),
            **options,
        )
        cpu_seconds = measure_cpu_seconds() - start_time
    rows = harness.predict(result.model, split.histories).rows.sort_values("row")
    median = rows["rul_median"].fillna(rows["rul_low"]).fillna(split.train.frame["age"].max())
    errors = median.to_numpy() - split.true_rul
    return {
        "forecaster": np.abs(errors).mean(),
        "RMSE": np.sqrt(np.mean(errors**2)),
        "coverage": ((rows["rul_low"] <= split.true_rul) & ~(rows["rul_high"] < split.true_rul)).mean(),
        "blank medians": rows["rul_median"].isna().sum(),
        "CPU s": cpu_seconds,
        "claims lead": float(result.lead["low"] > 0),
    }


def score_peers(split: LogSplit, seed: int, cache_path: Path | None = None) -> dict[str, float]:
    """Return each peer's error, from `cache_path` if that file exists."""
    if cache_path and cache_path.exists():
        return pd.read_json(cache_path, typ="series").to_dict()
    errors = {name: np.abs(rul - split.true_rul).mean() for name, rul in predict_peers(split, seed).items()}
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        pd.Series(errors).to_json(cache_path)
    return errors


def print_summary(scores: pd.DataFrame) -> None:
    means = scores.drop(columns="split").groupby("log", sort=False).mean()
    if "forecaster" in means:
        means.insert(4, "ratio", means["forecaster"] / means[list(REGRESSORS)].min(axis=1))
    print("\nMeans over splits\n", means.to_markdown(floatfmt=".3f"), sep="\n")
    if "ratio" in means and len(ratios := means["ratio"][means.index.isin(MAIN_LOGS)]):
        print(
            f"\nGeometric mean of the ratio on {', '.join(ratios.index)}: {np.exp(np.log(ratios).mean()):.3f}"
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("logs", nargs="*", choices=LOADERS, help="default: the four main logs, and noise")
    parser.add_argument("--splits", nargs="+", type=int, default=[1, 2, 3, 4, 5], help="the splits' seeds")
    parser.add_argument("--official-test", action="store_true", help="score the filters' official test")
    parser.add_argument("--no-thresholds", action="store_true", help="train on the event column alone")
    parser.add_argument("--peers-only", action="store_true", help="do not train the forecaster")
    parser.add_argument("--peer-cache", type=Path, help="a directory that keeps the peers' errors")
    return parser.parse_args()


def run_benchmark(arguments: argparse.Namespace) -> None:
    rows = []
    for name in arguments.logs or [*MAIN_LOGS, "noise"]:
        log, is_official = LOADERS[name](), name == "filters" and arguments.official_test
        for seed in arguments.splits:
            split = load_official_filter_split() if is_official else split_log(log, seed)
            cache_name = f"{name}{'-official' * is_official}-{seed}.json"
            scores = score_peers(split, seed, arguments.peer_cache and arguments.peer_cache / cache_name)
            if not arguments.peers_only:
                scores |= score_forecaster(split, seed, not arguments.no_thresholds)
            print(name, seed, ", ".join(f"{key} {value:.4g}" for key, value in scores.items()), flush=True)
            rows.append({"log": name, "split": seed} | scores)
    print_summary(pd.DataFrame(rows))


if __name__ == "__main__":
    run_benchmark(parse_arguments())
