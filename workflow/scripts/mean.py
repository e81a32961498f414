"""Compute the mean training image.

The work is `mean` in pipeline_alex/stages/mean.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("mean", snakemake.output[0], snakemake.threads)
