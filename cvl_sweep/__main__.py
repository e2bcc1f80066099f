import sys
from pathlib import Path

# `python -m` puts the working directory first, where a user's random.py would shadow the library's.
sys.path.sort(key=str(Path.cwd()).__eq__)

from cvl_sweep.cli import main

main()
