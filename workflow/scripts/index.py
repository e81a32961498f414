"""Find the images and their labels, and settle the splits.

The work is `index` in pipeline_alex/stages/index.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("index", snakemake.output[0], snakemake.threads)
