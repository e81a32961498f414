"""With pack.jobs: write one job's share of the batches.

The work is `pack_part` in pipeline_alex/stages/pack.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("pack_part", output=sys.argv[1], cores=int(sys.argv[2]))
