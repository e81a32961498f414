"""Score the model, and write the report.

The work is `evaluate` in pipeline_alex/stages/evaluate.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("evaluate", output=sys.argv[1], cores=int(sys.argv[2]))
