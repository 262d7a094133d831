#!/usr/bin/env bash
# setup.sh NAME [FOLDER]: makes FOLDER (.venv) hold requirements/NAME.txt.
# Does nothing, and needs no network, when it already does.
set -euo pipefail
cd "$(dirname "$0")/.."
name=$1
venv=${2:-.venv}
python=${PYTHON:-python3}

wanted=$(cat pyproject.toml requirements/*.txt | cksum)
[ "$(cat "$venv/installed-$name" 2>/dev/null)" = "$wanted" ] && exit 0

if [ ! -x "$venv/bin/pip" ]; then
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    { echo "rla needs Python 3.10 or newer. Name one with PYTHON=/path/to/python." >&2; exit 1; }
  "$python" -m venv "$venv"
fi
echo "Installing requirements/$name.txt into $venv. The first time, this takes a few minutes."
"$venv/bin/python" -m pip install ${PIP_FLAGS:-} -r "requirements/$name.txt" >"$venv/install.log" 2>&1 ||
  { tail -n 30 "$venv/install.log" >&2; echo "The install failed. See $venv/install.log." >&2; exit 1; }
echo "$wanted" >"$venv/installed-$name"
