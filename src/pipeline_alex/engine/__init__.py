"""Which stages are due, and running them: alone, under Snakemake or under DVC."""
