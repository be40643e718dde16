"""`python -m aotc` is the `aotc` command, also where pip's scripts are not on the PATH."""

import os
import sys

from aotc._compiler import executable

os.execv(executable(), ["aotc", *sys.argv[1:]])
