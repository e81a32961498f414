# The package has a lock of its own, which a killed run cannot leave behind.
nolock: true
rerun-incomplete: true
scheduler: greedy
