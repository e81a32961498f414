rule index:
    output:
        engine.done("index"),
    params:
        job=engine.job("index"),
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
        job=engine.job("pack_part"),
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
        job=engine.job("pack"),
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
        job=engine.job("mean"),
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
        job=engine.job("labels"),
    log:
        "logs/labels.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=10,
    conda:
        engine.conda
    shell:
        "{params.job}"
