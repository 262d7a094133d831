#!/usr/bin/env bash
# Runs the tests. Arguments go to pytest. --quick runs the quick tier.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh dev
unset PYTHONDONTWRITEBYTECODE  # the tests start Python a thousand times
exec .venv/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal "$@"
