rule index:
    output:
        engine.done("index"),
    params:
        job=engine.script("index.py"),
    log:
        "logs/index.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=120,
    conda:
        engine.conda
    shell:
        "{params.job}"


rule pack_part:
    input:
        engine.inputs("pack"),
    output:
        temp(engine.part()),
    params:
        job=engine.script("pack_part.py"),
    log:
        "logs/pack.{part}.log",
    threads: engine.pack_threads
    resources:
        mem_mb=engine.pack_memory(4000),
        runtime=240,
    conda:
        engine.conda
    shell:
        "{params.job}"


rule pack:
    input:
        engine.inputs("pack"),
        engine.parts(),
    output:
        engine.done("pack"),
    params:
        job=engine.script("pack.py"),
    log:
        "logs/pack.log",
    threads: engine.pack_threads
    resources:
        mem_mb=engine.pack_memory(4000),
        runtime=240,
    conda:
        engine.conda
    shell:
        "{params.job}"


rule mean:
    input:
        engine.inputs("mean"),
    output:
        engine.done("mean"),
    params:
        job=engine.script("mean.py"),
    log:
        "logs/mean.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=10,
    conda:
        engine.conda
    shell:
        "{params.job}"


rule labels:
    input:
        engine.inputs("labels"),
    output:
        engine.done("labels"),
    params:
        job=engine.script("labels.py"),
    log:
        "logs/labels.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=10,
    conda:
        engine.conda
    shell:
        "{params.job}"
