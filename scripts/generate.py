"""`mpengine generate`, for launchers: torchrun scripts/generate.py --model-parallel 2"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # a clone runs as it is
    from mpengine.cli.main import main

    main(["generate", *sys.argv[1:]])
