"""Write the label arrays.

The work is `labels` in pipeline_alex/stages/labels.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("labels", output=sys.argv[1], cores=int(sys.argv[2]))
