rule choose:
    input:
        engine.inputs("train"),
    output:
        temp(engine.part("choose", stage="train")),
    params:
        job=engine.script("choose.py"),
    log:
        "logs/train.choose.log",
    threads: engine.train_threads
    resources:
        mem_mb=engine.memory(8000),
        runtime=120,
        gpu=engine.gpus("choose"),
    conda:
        engine.conda
    shell:
        "{params.job}"


rule encode_part:
    input:
        engine.part("choose", stage="train"),
    output:
        temp(engine.part(stage="train")),
    params:
        job=engine.script("encode_part.py"),
    log:
        "logs/train.{part}.log",
    wildcard_constraints:
        part=r"\d+",
    threads: engine.train_threads
    resources:
        mem_mb=engine.memory(8000),
        runtime=1440,
        gpu=engine.gpus("encode_part"),
    conda:
        engine.conda
    shell:
        "{params.job}"


rule train:
    input:
        engine.inputs("train"),
        engine.parts("train"),
    output:
        engine.done("train"),
    params:
        job=engine.script("train.py"),
    log:
        "logs/train.log",
    threads: engine.train_threads
    resources:
        mem_mb=engine.memory(16000),
        runtime=1440,
        gpu=engine.gpus("train"),
        nodes=1,
    conda:
        engine.conda
    shell:
        "{params.job}"


rule evaluate:
    input:
        engine.inputs("evaluate"),
    output:
        engine.done("evaluate"),
    params:
        job=engine.script("evaluate.py"),
    log:
        "logs/evaluate.log",
    threads: engine.train_threads
    resources:
        mem_mb=engine.memory(8000),
        runtime=120,
        gpu=engine.gpus("evaluate"),
    conda:
        engine.conda
    shell:
        "{params.job}"


rule propose:
    input:
        engine.inputs("propose"),
    output:
        engine.done("propose"),
    params:
        job=engine.script("propose.py"),
    log:
        "logs/propose.log",
    threads: engine.train_threads
    resources:
        mem_mb=engine.memory(8000),
        runtime=240,
        gpu=engine.gpus("propose"),
    conda:
        engine.conda
    shell:
        "{params.job}"
