"""Detection of the seed protocols that the installed randomForestSRC reproduces. Importing this module starts R."""

import math
from functools import cache

from harness.forest.engines.r_session import call_r_character, call_r_numeric
from harness.forest.engines.r_status import RStatus

# The checksum of the forest in r/probe.R, by protocol. These are constants, so that a bug in the fast engine is
# reported as a disagreement with R, and not as an unusable R.
PROBE_CHECKSUMS = {"3.2.3": 116598.675278, "3.10.0": 124816.948194}


@cache
def probe_r() -> RStatus:
    """Grow the probe forest under each protocol in this process, and return the status of R.

    Raises
    ------
    RError
        If randomForestSRC cannot be loaded, or cannot grow the forest.
    """
    package_versions = call_r_character("get_versions", script="probe.R")
    versions = dict(zip(("R", "randomForestSRC", "ranger"), package_versions, strict=False))
    rng_versions = tuple(
        rng_version
        for rng_version, expected in PROBE_CHECKSUMS.items()
        if math.isclose(call_r_numeric("compute_probe_checksum", rng_version, script="probe.R")[0], expected)
    )
    return RStatus(versions, rng_versions)
