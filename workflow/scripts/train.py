"""Train, or resume from the newest snapshot.

The work is `train` in pipeline_alex/stages/train.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("train", output=sys.argv[1], cores=int(sys.argv[2]))
