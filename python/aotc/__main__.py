"""`python -m aotc` is the `aotc` command, and has `compare` too, which needs ONNX Runtime."""

import os
import subprocess
import sys

from aotc import _compare_command
from aotc._compiler import executable
from aotc._errors import Error

try:
    if sys.argv[1:2] == ["compare"]:
        sys.exit(_compare_command.main(sys.argv[2:]))
    if sys.platform == "win32":  # where `exec` returns to the shell before the command has ended
        sys.exit(subprocess.call([executable(), *sys.argv[1:]]))
    os.execv(executable(), ["aotc", *sys.argv[1:]])
except Error as error:
    sys.exit(f"error: {error}")
