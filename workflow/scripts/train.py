from pipeline_alex.stages.snakemake import run_job

if __name__ == "__main__":
    run_job(snakemake)
