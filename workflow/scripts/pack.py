"""Decode each image once, and write the hickle batches.

The work is `pack` in pipeline_alex/stages/pack.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("pack", snakemake.output[0], snakemake.threads)
