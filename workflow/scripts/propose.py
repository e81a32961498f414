"""Propose labels for unlabelled images, and find the labels that look wrong.

The work is `propose` in pipeline_alex/stages/propose.py.
"""

import sys

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("propose", output=sys.argv[1], cores=int(sys.argv[2]))
