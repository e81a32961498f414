"""Decode each image once, and write the hickle batches.

The work is `pack` in pipeline_alex/stages/pack.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("pack", output=sys.argv[1], cores=int(sys.argv[2]))
