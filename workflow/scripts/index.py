"""Find the images and their labels, and assign the splits.

The work is `index` in pipeline_alex/stages/index.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("index", output=sys.argv[1], cores=int(sys.argv[2]))
