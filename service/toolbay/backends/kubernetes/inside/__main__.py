"""Runs the job that the first argument names, with the JSON object in the second as its arguments."""

import json
import os
import sys

if __name__ == "__main__":
    # Started by path, with no site directory.
    sys.path.insert(0, os.path.normpath(f"{__file__}/../../../../.."))
    from toolbay.backends.kubernetes.inside import jobs, paths

    try:
        answer, status = json.dumps(getattr(jobs, sys.argv[1])(**json.loads(sys.argv[2]))), 0
    except OSError as error:
        answer, status = str(error), 1
    print(answer, file=sys.stderr if status else sys.stdout)
    with open(paths.ANSWER_FILE, "w", errors="replace") as file:
        file.write(answer)
    sys.exit(status)
