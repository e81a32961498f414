# The package decides what is due: each rule's only output is a marker that carries the stage's
# fingerprint in its name. The settings are in config/config.yaml.
from pipeline_alex.stages.snakemake import Engine

engine = Engine(workflow, config, ancient)
# Used only with `--sdm conda`: an existing environment that has the package installed.
CONDA = "pipeline-alex"


localrules:
    all,


onstart:
    engine.start()


onsuccess:
    engine.finish()


onerror:
    engine.finish()


rule all:
    input:
        engine.everything(),


rule index:
    output:
        engine.done("index"),
    log:
        "logs/index.log",
    params:
        images=engine.plan.images,
    resources:
        mem_mb=4000,
        runtime=120,
    conda:
        CONDA
    script:
        "workflow/scripts/index.py"


rule pack_part:
    input:
        engine.inputs("pack"),
    output:
        temp(engine.part()),
    log:
        "logs/pack.{part}.log",
    params:
        images=engine.plan.images,
    threads: engine.pack_threads
    resources:
        mem_mb=4000,
        runtime=240,
    conda:
        CONDA
    script:
        "workflow/scripts/pack.py"


rule pack:
    input:
        engine.inputs("pack"),
        engine.parts(),
    output:
        engine.done("pack"),
    log:
        "logs/pack.log",
    params:
        images=engine.plan.images,
    threads: engine.pack_threads
    resources:
        mem_mb=4000,
        runtime=240,
    conda:
        CONDA
    script:
        "workflow/scripts/pack.py"


rule mean:
    input:
        engine.inputs("mean"),
    output:
        engine.done("mean"),
    log:
        "logs/mean.log",
    params:
        images=engine.plan.images,
    resources:
        mem_mb=2000,
        runtime=10,
    conda:
        CONDA
    script:
        "workflow/scripts/mean.py"


rule labels:
    input:
        engine.inputs("labels"),
    output:
        engine.done("labels"),
    log:
        "logs/labels.log",
    params:
        images=engine.plan.images,
    resources:
        mem_mb=2000,
        runtime=10,
    conda:
        CONDA
    script:
        "workflow/scripts/labels.py"


rule train:
    input:
        engine.inputs("train"),
    output:
        engine.done("train"),
    log:
        "logs/train.log",
    params:
        images=engine.plan.images,
    threads: engine.train_threads
    resources:
        mem_mb=16000,
        runtime=1440,
        gpu=engine.gpus("train"),
    conda:
        CONDA
    script:
        "workflow/scripts/train.py"


rule evaluate:
    input:
        engine.inputs("evaluate"),
    output:
        engine.done("evaluate"),
    log:
        "logs/evaluate.log",
    params:
        images=engine.plan.images,
    threads: engine.train_threads
    resources:
        mem_mb=8000,
        runtime=120,
        gpu=engine.gpus("evaluate"),
    conda:
        CONDA
    script:
        "workflow/scripts/evaluate.py"
