#!/usr/bin/env bash
# Trains CartPole, reloads and evaluates the run, then compares two learning rates with `rla sweep`.
# Arguments go to examples/cartpole.py.
set -euo pipefail
cd "$(dirname "$0")/.."
bash scripts/setup.sh example
exec .venv/bin/python examples/cartpole.py "$@"
