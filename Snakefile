# The stages' rules come with the package. The settings are in config/config.yaml.
# Add rules of your own at the end. One that needs the model takes engine.done("train") as input.
import pipeline_alex


include: pipeline_alex.RULES


rule all:
    input:
        engine.everything(),
