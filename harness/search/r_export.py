"""The training data of a tuned forest, as files from which R grows the same forest."""

import numpy as np
import pandas as pd

from harness.features.encoding import FeatureEncoder
from harness.survival.dataset import SurvivalDataset


def export_for_r(
    data: SurvivalDataset, encoding: FeatureEncoder, weight_column: str | None
) -> dict[str, pd.DataFrame]:
    """Return the tables by file name. A factor's codes become text that sorts in their order, as R's levels do."""
    columns = {
        f"x{number}": np.array([f"L{code:04}" for code in range(level_count + 1)])[values.astype(int)]
        if level_count
        else values
        for number, (values, level_count) in enumerate(
            zip(data.features.T, data.level_counts, strict=True), 1
        )
    }
    levels = ["; ".join(encoder.factor_levels) for encoder in encoding.column_encoders]
    tables = {
        "encoded": pd.DataFrame(columns | {"time": data.time, "event": data.status}),
        "encoded-columns": pd.DataFrame({"column": list(columns), "meaning": data.names, "levels": levels}),
    }
    return tables | (
        {"weights": pd.DataFrame({"weight": data.weights[weight_column]})} if weight_column else {}
    )
