"""With train.jobs: put one job's share of the features into the cache.

The work is `encode_part` in pipeline_alex/stages/train.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("encode_part", output=sys.argv[1], cores=int(sys.argv[2]))
