"""With pack.jobs: write one job's share of the batches.

The work is `pack_part` in pipeline_alex/stages/pack.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("pack_part", snakemake.output[0], snakemake.threads)
