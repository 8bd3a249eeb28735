# What a job can get wrong when it has only the files that were sent with it.
import os

from helpers import shout

configfile: "settings.yaml"
envvars: "TOKEN"

SAMPLES = sorted(glob_wildcards("../raw/{sample}.txt").sample)
TITLE = open(config["title"]).read().strip() + open("notes/edition").read()
ODD = "it's $HOME [1]; a\\b é"


rule all:
    input: "joined.txt", f"odd/{ODD}.txt", "grouped.txt"
    default_target: True


checkpoint split:
    input: expand("../raw/{sample}.txt", sample=SAMPLES[:1])
    output: directory("parts")
    log: "logs/split.log"
    benchmark: "split.tsv"
    params: samples=SAMPLES
    shell:
        "mkdir parts; for s in {params.samples}; do echo $s > parts/$s; done; echo split > {log}"


rule join:
    input:
        parts=lambda _: sorted(entry.path for entry in os.scandir(checkpoints.split.get().output[0])),
        raw=expand("../raw/{sample}.txt", sample=SAMPLES),
        footer=workflow.source_path("footer.txt"),
    output: "joined.txt"
    params: title=shout(TITLE)
    script: "scripts/join.py"


rule odd:
    output: "odd/{name}.txt", link="odd/{name}.link", unneeded=temp(touch("odd/{name}.tmp"))
    threads: 2
    resources: mem="1GB", runtime="2h"
    params: word=config["word"]
    shell:
        """
        echo {params.word:q} $MUSTER_CPUS $MUSTER_MEMORY $MUSTER_SITE $TOKEN > {output[0]:q}
        ln -s "$PWD"/{output[0]:q} {output.link:q}
        cat /proc/[0-9]*/cmdline > "$TMPDIR/commands" 2>/dev/null || true
        test $(grep -acf <(echo $TOKEN) "$TMPDIR/commands") = 0
        """


rule produce:
    output: pipe("pipe")
    group: "together"
    shell: "echo $MUSTER_JOB_ID > {output}"


rule consume:
    input: "pipe"
    output: temp("between")
    group: "together"
    shell: "cat {input} > {output}"


rule finish:
    input: "between"
    output: protected("grouped.txt")
    group: "together"
    shell: "(cat {input}; echo $MUSTER_JOB_ID) > {output}"
