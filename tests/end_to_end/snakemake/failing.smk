import os

rule all:
    input: "broken.txt", "second-try.txt", "gpu.txt", "held.txt", "changed.txt"


rule broken:
    output: "broken.txt", update("kept.txt")
    log: "broken.log"
    shell: "echo half > broken.txt; echo more >> kept.txt; echo details > {log}; echo trying; echo out of luck >&2; exit 3"


rule second_try:
    output: "second-try.txt"
    retries: 1
    resources: mem_mb=lambda wildcards, attempt: 300 * attempt
    shell: "test {resources.mem_mb} = 600; echo $MUSTER_MEMORY > {output}"


rule gpu:
    output: touch("gpu.txt")
    resources: gpu=1
    shell: "true"


rule held:
    output: touch("held.txt")
    resources: muster_retry_count=0, muster_shallow_retry_count=0, muster_prologue="/bin/false"
    shell: "true"


rule changed:
    input: ["kept-out"] if os.path.exists("switch") else []
    output: touch("changed.txt")
    shell: "true"
