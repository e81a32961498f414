# The package decides what is due: each rule's only output is a marker that carries the stage's
# fingerprint in its name.
from pipeline_alex.engine.scripts import adapt_snakemake
from pipeline_alex.engine.snakemake import Engine

adapt_snakemake()
engine = Engine(workflow, config, ancient)
engine.hold_project_while_running()


include: "data.smk"
include: "model.smk"
