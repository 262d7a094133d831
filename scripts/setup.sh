#!/usr/bin/env bash
# setup.sh NAME [FOLDER]: makes FOLDER (.venv) hold requirements/NAME.txt.
# Does nothing, and needs no network, when it already does.
set -euo pipefail
cd "$(dirname "$0")/.."
name=$1
venv=${2:-.venv}
python=${PYTHON:-python3}
list=$venv/requirements-$name.txt
log=$venv/install.log

# A requirements file, with those that it includes in their places.
expand() {
  local line
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in
      "-r "*) expand "requirements/${line#-r }" ;;
      *) echo "$line" ;;
    esac
  done <"$1"
}

# The package of which pip found no fitting release. It says the same when it cannot reach the index.
unavailable() {
  grep -qE 'Retrying \(|Could not fetch URL' "$log" && return
  sed -nE -e 's/^ERROR: No matching distribution found for ([A-Za-z0-9_.-]+).*/\1/p' \
    -e 's/^ERROR: Cannot install ([A-Za-z0-9_.-]+)[^ ]* because .*/\1/p' "$log" | head -n 1
}

# Changes the list so that it does without that release. Fails if it cannot.
do_without() {
  local line="^$1([^A-Za-z0-9_.-]|\$)" edit
  if [ "$1" = torch ] && grep -q '^torch==' "$list"; then
    echo "$(grep '^torch==' "$list") has no wheel for this Python. Taking the newest torch that has."
    edit='s/^torch==.*/torch/'
  elif [ -n "$1" ] && [ "$name" = dev ] && grep -qE "$line" requirements/dev.txt && grep -qE "$line" "$list"; then
    echo "$1 has no fitting release for this Python. The tests that need it will be skipped."
    edit="/$line/d"
  else
    return 1
  fi
  sed -E "$edit" "$list" >"$list.new" && mv "$list.new" "$list"
}

wanted=$(cat pyproject.toml requirements/*.txt | cksum)
[ "$(cat "$venv/installed-$name" 2>/dev/null)" = "$wanted" ] && exit 0

if [ ! -x "$venv/bin/pip" ]; then
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
    { echo "rla needs Python 3.10 or newer. Name one with PYTHON=/path/to/python." >&2; exit 1; }
  "$python" -m venv "$venv"
fi
echo "Installing requirements/$name.txt into $venv. The first time, this takes a few minutes."
expand "requirements/$name.txt" >"$list"
until "$venv/bin/python" -m pip install ${PIP_FLAGS:-} -r "$list" >"$log" 2>&1; do
  do_without "$(unavailable)" || { tail -n 30 "$log" >&2; echo "The install failed. See $log." >&2; exit 1; }
done
if [ -f "requirements/$name-no-deps.txt" ]; then
  "$venv/bin/python" -m pip install ${PIP_FLAGS:-} --quiet --no-deps -r "requirements/$name-no-deps.txt"
fi
echo "$wanted" >"$venv/installed-$name"
