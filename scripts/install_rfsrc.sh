#!/usr/bin/env bash
# Install conda-forge's build of one randomForestSRC version, without its dependencies, and print its R library's path.
# With that path in R_LIBS, R loads it in place of the environment's version.
#
#     ./run bash scripts/install_rfsrc.sh VERSION DIRECTORY
set -euo pipefail
prefix=$(mkdir -p "$2" && cd "$2" && pwd)
python -m pip install --quiet --root-user-action=ignore --upgrade --target "$prefix/installer" \
  --constraint "$(dirname "$0")/../locks/pypi-tools.txt" py-rattler >&2
PYTHONPATH="$prefix/installer" python - "$1" "$prefix" >&2 <<'END'
import asyncio, sys, rattler

async def install_package(version, prefix):
    spec = f"r-randomforestsrc=={version}"
    (records,) = await rattler.Gateway().query(["conda-forge"], [rattler.Platform.current()], [spec], recursive=False)
    if not records:
        sys.exit(f"conda-forge has no {spec} for this platform.")
    await rattler.install([max(records)], prefix, execute_link_scripts=False, show_progress=False)

asyncio.run(install_package(*sys.argv[1:]))
END
echo "$prefix/lib/R/library"
