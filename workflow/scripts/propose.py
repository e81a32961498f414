"""Propose labels for unlabelled images, and find the labels that look wrong.

The work is `propose` in pipeline_alex/stages/propose.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("propose", snakemake.output[0], snakemake.threads)
