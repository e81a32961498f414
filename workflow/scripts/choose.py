"""With train.jobs: choose the encoders, before the jobs that run them.

The work is `choose` in pipeline_alex/stages/train.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("choose", snakemake.output[0], snakemake.threads)
