"""URLs in the sandboxes."""

import pytest

import jdl


def read(text):
    return jdl.read_job(f'Executable = "app";\n{text}', "job.jdl")


@pytest.mark.parametrize(
    ("entry", "is_url", "name"),
    [
        ("data/a%20b.csv", False, "a%20b.csv"),
        ("data/", False, "data"),
        ("a:b", False, "a:b"),
        ("HTTPS://h/d/a%20b.csv?x=1/2#top", True, "a b.csv"),
        ("file:/data/a", True, "a"),
    ],
)
def test_entries(entry, is_url, name):
    assert (jdl.is_url(entry), jdl.file_name(entry)) == (is_url, name)


@pytest.mark.parametrize(
    ("base", "entries", "sandbox"),
    [
        ("", '"https://h/a?v=1", "sftp://me@h:22/b", "file:///c"', ("https://h/a?v=1", "sftp://me@h:22/b", "/c")),
        (
            "ftp://h/d",
            '"a b#", "./e/f", "/c", "http://g/x"',
            ("ftp://h/d/a%20b%23", "ftp://h/d/e/f", "/c", "http://g/x"),
        ),
        ("file:///d/", '"a b", "*.csv", "/d/a b"', ("/d/a b", "/d/*.csv")),
    ],
)
def test_inputs(base, entries, sandbox):
    reading = read(f'InputSandboxBaseURI = "{base}"; InputSandbox = {{{entries}}}')
    assert (reading.description.input_sandbox, reading.warnings) == (sandbox, ())


@pytest.mark.parametrize(
    ("text", "destinations"),
    {
        'OutputSandbox = {a, b, "*.c"}; OutputSandboxDestURI = {"http://h/x", "", "file:///d/"}': {
            "a": "http://h/x",
            "*.c": "file:///d/",
        },
        'OutputSandbox = a, a, b; stdout = o; OutputSandboxDestURI = {"a", "a", "ftp://h/b"}': {"b": "ftp://h/b"},
        "OutputSandbox = a; stdout = o; OutputSandboxBaseDestURI = sftp://h/d": {
            "a": "sftp://h/d/",
            "o": "sftp://h/d/",
        },
        "OutputSandbox = a; OutputSandboxBaseDestURI = gsiftp://localhost": {},
        "OutputSandbox = a; OutputSandboxDestURI = gsiftp://localhost/a": {},
        'OutputSandbox = a, b; OutputSandboxDestURI = {}; OutputSandboxBaseDestURI = ""': {},
    }.items(),
)
def test_outputs(text, destinations):
    reading = read(text)
    assert (reading.description.output_destinations, reading.warnings) == (destinations, ())


@pytest.mark.parametrize("name", ["InputSandbox", "input_files", "InputSandboxBaseURI", "OutputSandboxDestURI"])
def test_a_password_draws_a_warning_and_is_kept_from_the_broker(name):
    reading = read(f'{name} = "ftp://me:s3@cret@h/a"; OutputSandbox = a')
    assert reading.warnings == (f"job.jdl:2:1: {name} has a password in a URL, which is stored with the job",)
    assert reading.description.attributes[name.lower()] == '"ftp://me:***@h/a"'
    assert "cret" not in str(reading.description.attributes)


@pytest.mark.parametrize(
    ("text", "message"),
    {
        'InputSandbox = "gopher://h/a"': '"gopher" URLs are not supported',
        'InputSandbox = "http://me:secret@h/d/"': '"http://me:***@h/d/", but a URL must end in a file name',
        'InputSandbox = "http://h/..%2Fa"': "must end in a file name",
        'InputSandbox = "http://h/%2e%2e"': "must end in a file name",
        'InputSandbox = "ftp://h/a%0D%0Ab"': "control character",
        'InputSandbox = "ftp://h/a#1"': "%23",
        'InputSandbox = "http://[h/a"': "host or port is malformed",
        'InputSandbox = "srm://[h/a"': "its host is malformed",
        'InputSandbox = "sftp://-v/a"': "no valid host",
        'InputSandbox = "sftp://me:secret@h/a"': "remove the password",
        'StdInput = "http://h/a"': "must be a file, not a URL",
        'InputSandboxBaseURI = "http://h"; InputSandbox = "*.csv"': "cannot be expanded",
        'InputSandboxBaseURI = "gopher://h"': '"gopher" URLs are not supported',
        'OutputSandbox = "http://h/a"': "put the URL in OutputSandboxDestURI",
        'OutputSandboxDestURI = "http://h/a"; OutputSandbox = a, b': "lists 1 and OutputSandbox 2",
        'OutputSandboxDestURI = "http://h/a"; OutputSandbox = "*.c"': 'end the URL with "/"',
        'OutputSandboxDestURI = "http://h"; OutputSandbox = a': "names no file",
        'OutputSandboxDestURI = "file://d/a"; OutputSandbox = a': "write file:///path",
        'OutputSandboxDestURI = {"ftp://h/a", "ftp://h/b"}; OutputSandbox = a, a': "two destinations",
        'OutputSandboxDestURI = {"ftp://h/a", "ftp://h/a"}; OutputSandbox = a, b': 'both "a" and "b"',
        'OutputSandboxDestURI = "ftp://h/a"; OutputSandboxBaseDestURI = "ftp://h"': "keep one of the two",
        'OutputSandboxBaseDestURI = "/data"': "must be a URL",
        'OutputSandboxBaseDestURI = "http://h/d?key=1"': "the URL of a folder",
    }.items(),
)
def test_errors(text, message):
    with pytest.raises(jdl.JDLError) as caught:
        read(text)
    assert str(caught.value).startswith("job.jdl:2:1: ")
    assert message in str(caught.value)
