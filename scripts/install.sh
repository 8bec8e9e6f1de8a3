#!/usr/bin/env bash
# Brings .venv in line with a list of pins, by default requirements-dev.txt. Packages that were added by hand stay.
set -euo pipefail
cd "$(dirname "$0")/.."

pins=${1:-requirements-dev.txt}
stamp=.venv/.installed-${pins//\//-}
# An editable install holds the checkout's path, so a moved checkout is installed again.
wanted="$(cat pyproject.toml "$pins" service/toolbay/_version.py | cksum) $PWD"

if ! .venv/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    # uv downloads a Python if the machine has none that is new enough.
    scripts/uv.sh venv --clear --no-project --python '>=3.11' .venv
fi
if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing the pinned packages into .venv"
    scripts/uv.sh pip install --quiet --python .venv/bin/python --compile-bytecode \
        --requirement "$pins" --editable .
    echo "$wanted" >"$stamp"
fi
