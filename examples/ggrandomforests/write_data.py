"""Write randomForestSRC's data set peakVO2 (Hsich and others, 2011) to data/. This needs Rscript."""

import subprocess
from pathlib import Path


def export_peak_vo2(directory: Path) -> None:
    """Write peakVO2.csv to `directory`."""
    export_code = "data(peakVO2, package = 'randomForestSRC'); write.csv(peakVO2, row.names = FALSE)"
    directory.mkdir(parents=True, exist_ok=True)
    csv_bytes = subprocess.check_output(["Rscript", "-e", export_code])
    (directory / "peakVO2.csv").write_bytes(csv_bytes)


if __name__ == "__main__":
    export_peak_vo2(Path(__file__).with_name("data"))
