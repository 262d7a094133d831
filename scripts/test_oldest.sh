#!/usr/bin/env bash
# Runs the tests that need no framework on the oldest supported Python and libraries. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${VENV:-.venv-oldest}
conda_python=$PWD/.venv-python3.10

find_python() {
  local candidate
  for candidate in "$venv/bin/python" python3.10 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.10*/bin/python "$conda_python/bin/python"; do
    "$candidate" -c 'import sys; sys.exit(sys.version_info[:2] != (3, 10))' 2>/dev/null && echo "$candidate" && return
  done
  command -v micromamba >/dev/null || { echo "Install Python 3.10, or micromamba to fetch it." >&2; return 1; }
  micromamba create -q -y -p "$conda_python" -c conda-forge python=3.10 >&2 && echo "$conda_python/bin/python"
}

python=$(find_python)
PYTHON=$python bash scripts/setup.sh oldest "$venv"
exec "$venv/bin/python" -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal --disable-warnings "$@" \
  tests/{cli,config,snapshot,store,test_logger.py,test_format.py} tests/analysis/test_{catalog,filters,progress_csv}.py \
  tests/metrics/test_{concurrency,history,series,views}.py tests/run/test_{exits,fork,loop,takeover}.py \
  tests/state/test_{set_order,variables}.py
