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
    shell:
        "{engine.command} {rule} {output:q} {threads}"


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
    shell:
        "{engine.command} {rule} {output:q} {threads}"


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
    shell:
        "{engine.command} {rule} {output:q} {threads}"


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
    shell:
        "{engine.command} {rule} {output:q} {threads}"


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
    shell:
        "{engine.command} {rule} {output:q} {threads}"
