"""With train.jobs: put one job's share of the features into the cache.

The work is `encode_part` in pipeline_alex/stages/train.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("encode_part", snakemake.output[0], snakemake.threads)
