# The package decides what is due: each rule's only output is a marker that carries the stage's
# fingerprint in its name. Each rule runs the script of its name in workflow/scripts.
from pipeline_alex.engine.snakemake import Engine

engine = Engine(workflow, config, ancient)
engine.hold_project_while_running()


include: "data.smk"
include: "model.smk"
