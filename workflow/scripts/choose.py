"""With train.jobs: select the encoders, before the jobs that compute their features.

The work is `choose` in pipeline_alex/stages/train.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("choose", output=sys.argv[1], cores=int(sys.argv[2]))
