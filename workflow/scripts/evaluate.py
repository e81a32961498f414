"""Score the model, and write the report.

The work is `evaluate` in pipeline_alex/stages/evaluate.py.
"""

from pipeline_alex.engine.job import run_job

if __name__ == "__main__":
    run_job("evaluate", snakemake.output[0], snakemake.threads)
