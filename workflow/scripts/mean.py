"""Compute the mean training image.

The work is `mean` in pipeline_alex/stages/mean.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("mean", output=sys.argv[1], cores=int(sys.argv[2]))
