"""Write the label arrays.

The work is `labels` in pipeline_alex/stages/labels.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("labels", snakemake.output[0], snakemake.threads)
