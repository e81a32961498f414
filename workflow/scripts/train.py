"""Train, or carry on from the newest snapshot.

The work is `train` in pipeline_alex/stages/train.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("train", snakemake.output[0], snakemake.threads)
