rule index:
    output:
        engine.done("index"),
    log:
        "logs/index.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=120,
    conda:
        engine.conda
    script:
        "../scripts/index.py"


rule pack_part:
    input:
        engine.inputs("pack"),
    output:
        temp(engine.part()),
    log:
        "logs/pack.{part}.log",
    threads: engine.pack_threads
    resources:
        mem_mb=engine.pack_memory(4000),
        runtime=240,
    conda:
        engine.conda
    script:
        "../scripts/pack_part.py"


rule pack:
    input:
        engine.inputs("pack"),
        engine.parts(),
    output:
        engine.done("pack"),
    log:
        "logs/pack.log",
    threads: engine.pack_threads
    resources:
        mem_mb=engine.pack_memory(4000),
        runtime=240,
    conda:
        engine.conda
    script:
        "../scripts/pack.py"


rule mean:
    input:
        engine.inputs("mean"),
    output:
        engine.done("mean"),
    log:
        "logs/mean.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=10,
    conda:
        engine.conda
    script:
        "../scripts/mean.py"


rule labels:
    input:
        engine.inputs("labels"),
    output:
        engine.done("labels"),
    log:
        "logs/labels.log",
    resources:
        mem_mb=engine.memory(2000),
        runtime=10,
    conda:
        engine.conda
    script:
        "../scripts/labels.py"
