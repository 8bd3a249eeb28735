"""JSDL documents, put together from parts."""

from jdl.jsdl import read_jsdl
from jdl.jsdl.names import NAMESPACES
from jdl.reading import Reading
from jdl.templates import member

PREFIXES = " ".join(f'xmlns:{prefix}="{namespace}"' for prefix, namespace in NAMESPACES.items())


def jsdl(application="", resources="", rest="", sweeps="", kind="posix:POSIXApplication"):
    """`application` is on line 3, `resources` on line 4, `rest` on line 5 and `sweeps` on line 6."""
    return (
        f'<JobDefinition xmlns="{NAMESPACES["jsdl"]}" {PREFIXES}><JobDescription>\n'
        f"<Application><{kind}><posix:Executable>/bin/app</posix:Executable>\n"
        f"{application}</{kind}></Application><Resources>\n"
        f"{resources}</Resources>\n"
        f"{rest}</JobDescription>\n"
        f"{sweeps}</JobDefinition>"
    )


def read(*parts, **named):
    return read_jsdl(jsdl(*parts, **named), "job.jsdl")


def job(*parts, **named):
    """The description, which must draw no warning."""
    document = read(*parts, **named)
    assert document.warnings == ()
    return document.body.description


def jobs(document):
    if isinstance(document.body, Reading):
        return [document.body.description]
    return [member(run, index).description for run in document.body.runs for index in range(run.count)]


def tags(name, *texts):
    return "".join(f"<{name}>{text}</{name}>" for text in texts)


def arguments(*words):
    return tags("posix:Argument", *words)


def exact(name, amount):
    return tags(name, tags("Exact", amount))


def staging(name, source=None, target=None, more=""):
    ends = (("Source", source), ("Target", target))
    return tags(
        "DataStaging",
        tags("FileName", name) + more + "".join(tags(end, tags("URI", uri)) for end, uri in ends if uri is not None),
    )


def values(*texts):
    return tags("func:Values", tags("func:Value", *texts))


def loop(start, end, step=1, left_out=(), kind="Integer"):
    exceptions = tags("func:Exception", *left_out)
    return f'<func:Loop{kind} start="{start}" end="{end}" step="{step}">{exceptions}</func:Loop{kind}>'


def assign(function, *matches):
    binding = f'<sweep:NamespaceBinding prefix="p" ns="{NAMESPACES["posix"]}"/>'
    nodes = tags("sweep:DocumentNode", *(binding + tags("sweep:Match", match) for match in matches))
    return tags("sweep:Assignment", nodes + function)


def sweep(*parts):
    return tags("sweep:Sweep", "".join(parts))
