#!/usr/bin/env bash
# Install harness as a user would, outside the checkout, and verify that it works and does not modify itself.
#
#     ./run bash scripts/try_install.sh PYTHON [EXTRAS]
#
# It tries a wheel built from the sdist, then the checkout's last commit as a git URL. EXTRAS is a list such as "r,cluster".
# With LOWEST=1, each dependency gets the lowest version that pyproject.toml allows, and the quick tests run on those too,
# which needs Python 3.14. SEARCH=race reproduces the whole of Table III.
set -Eeuo pipefail
trap 'echo "Failed: $BASH_COMMAND" >&2' ERR
extras=${2:-}
checkout=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'chmod -R u+w "$temporary_directory"; rm -rf "$temporary_directory"' EXIT
venv=$temporary_directory/venv
harness=$venv/bin/harness

install_packages() {
  "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint "$temporary_directory/constraints.txt" "$@"
}

run_commands() {
  $harness --version
  $harness reproduce table3 --search "${SEARCH:-none}" | tee table3.txt | tail -n 6
  if [[ ",$extras," == *,r,* ]]; then grep -q "Confirmed by R" table3.txt; else grep -q "R has not confirmed" table3.txt; fi
  $harness check --subset FD003 --engine fast | grep "are reproduced"

  # A script claim. Each of the forest's 30 survival curves starts at 1.
  mkdir paper
  cat >paper/analysis.py <<'END'
import numpy as np, harness
outcome = np.rec.fromarrays([np.arange(30) % 3 > 0, np.arange(1.0, 31)], names="event,time")
features = np.arange(60.0).reshape(30, 2)
curves = harness.SurvivalForest(ntree=5).fit(features, outcome).predict_survival_function(features)
END
  printf '[[claim]]\nname = "Curves"\nscript = "analysis.py"\nexpression = "sum(curve(0) for curve in curves)"\n' >paper/claims.toml
  echo 'published = "30"' >>paper/claims.toml
  $harness check paper/claims.toml | grep "reproduced"

  PYTHONPATH=$checkout/tests "$venv/bin/python" -B -c "import plant; plant.write_plant(plant.make_plant(0, 12), 'plant')"
  $harness tune plant/fleet.toml --horizon 48 --budget 5 --out model >/dev/null
  test -s model/report.html
  $harness predict model plant/fleet.toml --out work-list >/dev/null
  test "$(wc -l <work-list/predictions.csv)" -eq 25  # a header, and two components of each pump
  $harness backtest plant/fleet.toml --from 2024-01-16 --every 2d --horizon 48 --budget 5 --json >backtest.json
  grep -q '"model": "forecaster"' backtest.json

  printf 'left,guess\n10,12\n20,18\n30,35\n' >guesses.csv
  $harness evaluate guesses.csv --truth left --rul guess --json >scores.json
  grep -q '"mae": 3.0' scores.json
}

try_source() {
  echo "Installing $1"
  install_packages "rsf-harness[$extras] @ $1"
  # Numba recompiles a file whose modification time changed. The cache's key already covers the content.
  find "$venv"/lib/*/site-packages/harness -name "*.py" -exec touch -t 202001010000 {} +
  cd "$(mktemp -d "$temporary_directory/work-XXXX")"
  chmod -R a-w "$venv"
  touch installed  # root ignores permissions, so newer files are detected afterwards
  run_commands
  modified_files=$(find "$venv" -newer installed -not -path "*/__pycache__*" -type f)
  test -z "$modified_files" || { echo "Written into the installation: $modified_files"; exit 1; }
  chmod -R u+w "$venv"
}

"$1" -m venv "$venv"
"$venv/bin/python" --version
cd "$temporary_directory"
python -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }
wheel_url=file://$(echo "$PWD"/dist/*.whl)
if [ -n "${LOWEST:-}" ]; then
  sed -n '/^dependencies/,/^]/s/^ *"\([^>]*\)>=\([0-9.]*\).*/\1==\2/p' "$checkout/pyproject.toml" >constraints.txt
  install_packages "rsf-harness[dev] @ $wheel_url"
  # Without R, which this Python cannot load, so the tests that need it skip.
  env -u CI PATH="$venv/bin:$PATH" pytest -p no:cacheprovider "$checkout/tests"
else
  cp "$checkout/locks/pypi-models.txt" constraints.txt
fi
try_source "$wheel_url"
"$venv/bin/pip" uninstall --quiet --yes rsf-harness
try_source "git+file://localhost$checkout"
echo "Both installations work."
