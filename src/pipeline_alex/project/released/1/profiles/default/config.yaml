# The package has a lock of its own, which a killed run cannot leave behind.
nolock: true
ignore-incomplete: true
# What is due follows from the markers' names, not from Snakemake's record of earlier runs.
rerun-triggers: [mtime]
drop-metadata: true
scheduler: greedy
