"""`mpengine train` as a script, which is what launchers take.

For example: torchrun --nproc-per-node 2 scripts/train.py --data songs --output my-model
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    repository = Path(__file__).resolve().parent.parent
    sys.path.insert(0, str(repository))  # so that a clone runs without being installed
    from mpengine.cli.main import main

    main(["train", *sys.argv[1:]])
