"""Telling a file's language and encoding from its content."""

import codecs
import subprocess
import sys

import pytest

import jdl
from jdl.text import decode
from tests.support.corpora import corpus

JSDL = """<?xml version="1.0"?>
<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"><JobDescription><Application>
  <POSIXApplication xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix">
    <Executable>/bin/café</Executable>
  </POSIXApplication>
</Application></JobDescription></JobDefinition>
"""
TEXTS = {
    "jdl": '# A job.\nInputSandbox = {"a"};\nExecutable = "/bin/café";\n',
    "jsdl": JSDL,
    "submit": "# A job.\nexecutable = /bin/café\nqueue 1\n",
    "dagman": "JOB café a.sub\nJOB B a.sub\nPARENT café CHILD B\n",
}


@pytest.mark.parametrize("language", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("space", ["\t", "\u00a0"])
def test_every_language_as_editors_save_it(tmp_path, language, encoding, space):
    path = tmp_path / "job.jdl"
    (tmp_path / "a.sub").write_text(TEXTS["submit"])
    path.write_text(TEXTS[language])
    clean = jdl.read_file(path)
    assert (clean.language, clean.warnings) == (language, ())
    assert "café" in repr(clean.body)
    saved = TEXTS[language].replace("\n", "\r\n").replace(" ", space)
    path.write_bytes(saved.encode(encoding))
    assert jdl.read_file(path) == clean
    assert jdl.read("\ufeff" + saved, str(path), jdl.Setting(tmp_path)) == clean


@pytest.mark.parametrize("text", ["a=é", "a=éé", "a=…", "a=†Š", "# coding: koi8-r\n“é”"], ids=ascii)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_short_text_is_not_taken_for_another_encoding(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_bytes_that_windows_lacks_are_latin_1():
    assert decode(b"a=\x81\xe9") == "a=\x81é"


def test_a_plain_job_loads_no_library_for_encodings_or_patterns(tmp_path):
    (tmp_path / "job").write_text(TEXTS["jdl"])
    program = "import sys, jdl; jdl.read_file('job'); print(sys.modules.keys() & {'charset_normalizer', 're2'})"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("declared", "written"),
    [("KOI8-R", "koi8-r"), ("Shift_JIS", "sjis"), ("UTF-16", "utf-16"), ("UTF-16", "utf-8"), ("none", "utf-8")],
)
def test_the_encoding_that_xml_declares(tmp_path, declared, written):
    text = JSDL.replace("?>", f' encoding="{declared}"?>').replace("café", "кафе")
    (tmp_path / "job").write_bytes(codecs.encode(text, written))
    assert jdl.read_file(tmp_path / "job").body.description.executable == "/bin/кафе"


@pytest.mark.parametrize(
    ("text", "message"),
    {
        "module load gcc\n./fit $N\n": "1:1: this is not a job description: it seems to be a shell script",
        "#!/bin/bash\n#PBS -l walltime=1:00\n./fit\n": "2:1: this is a script for PBS, whose #PBS lines",
        "#BSUB -n 4\n./fit\n": "1:1: this is a script for LSF, whose #BSUB lines",
        "#!/bin/sh\n#$ -cwd\noutput=a\n": "2:1: this is a script for Grid Engine, whose #$ lines",
        "// Blog\nentity Post {\n  title String\n}\n": "2:1: this is not a job description: it seems to be a JHipster",
        '&(executable="a.out")(count=2)': "1:1: this is not a job description: it seems to be RSL",
        '{"executable": "a"}': "1:1: this is not a job description: it seems to be JSON",
        "Universe = vanilla;\nExecutable = a.sh;\nQueue 2\n": '1:19: with its "queue" this seems to be an HTCondor',
        'Executable = "a"; Requirements = other.A AND other.B;': '1:42: unexpected "AND"; write "&&"',
        '[Executable = "a"]\n[Executable = "b"]': '2:1: unexpected "["; a file holds one description',
        "Notes on the run.\n": "1:1: this is not a job description: it sets no attribute",
        "\x7fELF\0\0": "1:1: this is a binary file",
        '#!/usr/bin/env muster\nExecutable = "a";\nRank = ;': '3:8: unexpected ";"',
        "Executable = \u201ca\u201d;": "1:14: curly quotes",
    }.items(),
    ids=ascii,
)
def test_text_in_no_job_language(text, message):
    with pytest.raises(jdl.JDLError) as caught:
        jdl.read(text, "x")
    assert str(caught.value).startswith(f"x:{message}")


def test_macros_from_a_dag():
    text = r'Executable = "a"; Arguments = "$(Say) $(date) $(n)"; CPUNumber = $(N); StdOutput = out.$(n);'
    setting = jdl.Setting(macros={"say": 'a "b" \\c', "N": "4"}, defaults={"n": "1", "SAY": ""})
    job = jdl.read(text, setting=setting).body.description
    assert (job.arguments, job.cpu_number, job.stdout) == ('a "b" \\c $(date) 4', 4, "out.4")
    with pytest.raises(jdl.JDLError, match="its macros make this text longer"):
        jdl.read('Executable = "' + "$(a)" * 100 + '";', setting=jdl.Setting(macros={"a": "x" * 10**6}))


def test_files_of_other_authors():
    paths = corpus("jdl*/**/*")
    refused = {}
    for path in paths:
        try:
            assert jdl.read_file(path).language == "jdl"
        except jdl.JDLError as error:
            assert (error.file, error.line > 0) == (str(path), True)
            refused[path.name] = error.message
    assert refused.keys() == {"integration.jdl", "dag2.jdl", "fake.jdl"}
    assert "missing semicolon" in refused["integration.jdl"]
    assert "test_dag.jdl: cannot read this file" in refused["dag2.jdl"]
    assert "no Executable" in refused["fake.jdl"]


def test_a_byte_order_mark_is_dropped_before_text_that_is_not_utf_8():
    assert decode(b"\xef\xbb\xbfcaf\xe9") == "caf\xe9"
