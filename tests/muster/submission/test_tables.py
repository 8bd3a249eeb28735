"""Lists, tables and files of commands, as people and spreadsheets save them."""

import os
import subprocess
import sys

import pytest

from muster.errors import InvalidJob
from muster.files.manifest import decode
from muster.submission import table_text
from muster.submission.tables import read_commands, read_items, read_table

PLAIN = [{"name": "a", "dose": "1"}, {"name": "b c", "dose": "2.5"}]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return "f"

    return save


def records(table):
    return [{n.lower(): c.at(i) for n, c in zip(table.names, table.columns, strict=True)} for i in range(table.size)]


def values(table):
    return [table.columns[0].at(index) for index in range(table.size)]


@pytest.mark.parametrize("wanted", [(), ("DOSE",), ("name", "dose", "print")])
@pytest.mark.parametrize(
    "content",
    [
        "name,dose\na,1\nb c,2.5",
        "\ufeffName;DOSE\r\na;1\r\nb c;2.5\r\n",
        "name\tdose\ra\t1\rb c\t2.5\r",
        "name\tdose\r\na\t1\r\nb c\t2.5\r\n".encode("utf-16"),
        "name,dose\na,1\nb c,2.5\n".encode("utf-16-be"),
        "sep=;\nname;dose\na;1\nb c;2.5\n",
        "sep=|\nname|dose\na|1\nb c|2.5\n",
        '"name","dose"\n"a","1"\n"b c","2.5"\n',
        ' name , dose \n "a" , 1 \n "b c"  , "2.5" ',
        "\n\nname,dose\n\na,1\n,\n  \nb c,2.5\n,\n",
        "Doses, by name;;;\n;;;\nname;dose;;\na;1;;\nb c;2.5;;\n",
        "Dose\n\nname,dose\na,1\nb c,2.5\n",
        "name,dose,\na,1\nb c,2.5,,\n",
        ",name,dose\n0,a,1\n1,b c,2.5\n",
        ",,\n,My plan,\n,name,dose\n,a,1\n,b c,2.5\n",
    ],
)
def test_a_table_is_read_however_it_was_saved(saved, content, wanted):
    assert records(read_table(saved(content), wanted)) == PLAIN


@pytest.mark.parametrize("title", ["Dose", "Trial 3, in March", '"Final" plan', "# made by hand\n# in March"])
def test_the_wanted_words_find_the_header_under_a_title(saved, title):
    assert records(read_table(saved(f"{title}\nname,dose\na,1\nb c,2.5\n"), ["dose"])) == PLAIN


def test_cells_keep_their_separators_quotes_and_newlines(saved):
    table = read_table(saved('a,b\n"x, y","say ""hi"" , ok"\n\n"one\ntwo",\n;,007\n'), ["a"])
    assert records(table) == [{"a": "x, y", "b": 'say "hi" , ok'}, {"a": "one\ntwo", "b": ""}, {"a": ";", "b": "007"}]
    assert list(table.rows) == [2, 4, 5]
    assert not table.columns[1].values


def test_a_value_that_is_a_wanted_word_is_no_header(saved):
    assert values(read_table(saved("file,action\na,print\nprint,file\n"), ["file", "print"])) == ["a", "print"]


def test_odd_values_in_the_first_and_last_rows_are_jobs(saved):
    table = read_table(saved("how,n,note\nmean,auto,\nmax,1,x\nsum,2,y\n"), ["how"])
    assert values(table) == ["mean", "max", "sum"]


def test_one_column_keeps_its_commas(saved):
    assert values(read_table(saved('Our staff\nwho\nLee, Ann\n"Roe, Bo"\nx;y\n'), ["who"])) == [
        "Lee, Ann",
        "Roe, Bo",
        "x;y",
    ]


@pytest.mark.parametrize(
    ("content", "wanted", "message"),
    [
        ("a,b\n1,2\n\n3\n", "a", 'f, row 4: "3" has 1 cell, but the header in row 1 has 2'),
        ("a,b\n1,2\n0,5,3\n", "a", "f, row 3: .* has 3 cells"),
        ("a,b\n" + "1,2\n" * 2000 + "3\n", "a", "f, row 2002:"),
        ("a,,b\n1,,2\n1,x,2\n", "a", 'row 3: "x" is in column 2, which has no name'),
        ('a,b\n1,2\n1,"x\n2,y\n', "a", "row 3: a quote is not closed"),
        ('a,b\n1,"x" y\n', "a", "row 2: text follows a closing quote"),
        ("a,b,A\n1,2,3\n", "b", "columns 1 and 3 are both named"),
        ("a,b\n1,2\na,b\n3,4\n", "a", "row 3: the header is repeated"),
        ("x,1\ny,2\n", "1", "row 1: the table seems to have no header"),
        ("p.txt,x\nq.txt,y\n", "file", "no header"),
        ("a,b\n,\n", "a", "no rows under its header"),
        ("\n \n", "a", "f is empty"),
        ("a;b,c\nx;y,z\n", "", "either semicolons or commas"),
        ("who\nLee, Ann\nRoe, Bo\n", "", "either row 1, .* or row 2"),
        ("file,action\na,print\nb,copy\n", "print", "either row 1, .* or row 2"),
        ("a b\n1 2\n", "a", "is one column"),
        ("n;dose\na;1\nb;0,5\n", "dose", 'row 3: "0,5" in column "dose" .* as 0.5'),
        ("dose\n0,5\n", "dose", "row 2: .* decimal comma"),
        ("n;dose\na;1,234.5\n", "dose", "row 2: .* thousands"),
        ("n,dose\n,mg\na,1\n", "dose", "row 2: .* units"),
        ("t,dose\n[s],(mg)\n2,1\n", "dose", "row 2: .* units"),
        ("n,dose\na,1\nb,2\n\nTotal,3\n", "dose", "row 5: .* totals"),
        (b"PK\x03\x04\x14\0", "a", "save the sheet as CSV"),
        ("a,b\n1,\0\n", "a", "f:2: there is a NUL"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_table_is_refused_with_its_row(saved, content, wanted, message):
    with pytest.raises(InvalidJob, match=message):
        read_table(saved(content), wanted.split())


def test_the_user_decides_on_decimal_commas(saved):
    path = saved("dose;note\n0,5;1.250\n-1.234,5;a,b\n2.000;\n1,5E-3;\nNA;\n")
    table = read_table(path, ["dose"], "point")
    assert values(table) == ["0.5", "-1234.5", "2000", "1.5E-3", "NA"]
    assert table.columns[1].at(0) == "1.250"
    assert values(read_table(path, ["dose"], "keep"))[:2] == ["0,5", "-1.234,5"]
    assert "row 2" in read_table(path, ["note"]).warnings[0]
    quoted = read_table(saved('gpus,n\n"0,1",2\n'), ["gpus"])
    assert values(quoted) == ["0,1"]
    assert "decimal comma" in quoted.warnings[0]


def test_a_list_has_a_member_for_each_line_that_is_not_empty(saved):
    table = read_items(saved('\ufeffa  b.txt \r\n\r\n \t\n# "c",d\n\ufeffe\u2028f'))
    assert values(table) == ["a  b.txt", '# "c",d', "e\u2028f"]
    assert list(table.rows) == [1, 4, 5]


def test_a_long_list_keeps_its_line_numbers(saved):
    table = read_items(saved("".join(f"file-{number}\n\n" for number in range(100_000))))
    assert (table.size, table.rows[-1], table.columns[0].at(99_999)) == (100_000, 199_999, "file-99999")


def test_a_name_that_is_not_utf8_finds_its_file(saved):
    path = saved(b"caf\xe9 1.txt\n")
    assert values(read_items(path)) == ["café 1.txt"]
    open(b"caf\xe9 1.txt", "w").close()
    assert os.fsencode(decode(values(read_items(path))[0])) == b"caf\xe9 1.txt"
    mixed = read_items(saved(b"\xe9\n\xc3\xa9\n"))
    assert [os.fsencode(decode(each)) for each in values(mixed)] == [b"\xe9", b"\xc3\xa9"]


@pytest.mark.parametrize(("content", "message"), [("\n", "is empty"), (b".\0./a\0./bc\0./d\0./e\0./f\0", "NUL")])
def test_what_is_no_list_is_refused(saved, content, message):
    with pytest.raises(InvalidJob, match=message):
        read_items(saved(content))


def test_a_file_that_cannot_be_read_is_named(saved, monkeypatch):
    with pytest.raises(InvalidJob, match="cannot read absent: No such file"):
        read_items("absent")
    with pytest.raises(InvalidJob, match="is a folder"):
        read_items(".")
    monkeypatch.setattr(table_text, "MOST_BYTES", 10)
    with pytest.raises(InvalidJob, match="split it"):
        read_items(saved(b"\xe9" * 8))


def test_an_endless_pipe_is_refused():
    program = "from muster.submission.tables import read_items; read_items('-')"
    done = subprocess.run(["sh", "-c", 'yes | "$0" -c "$1"', sys.executable, program], capture_output=True, text=True)
    assert "standard input has over 60 MB" in done.stderr


def test_commands_skip_comments_and_go_on_after_a_backslash(saved):
    table = read_commands(saved("#!/bin/sh\n# no \\\na 1 \\\r\n  --b \\ \n c\n\n  d # it's so\ne \\\\\nf g\\ \nh\n"))
    assert values(table) == ["a 1   --b  c", "d # it's so", "e \\\\", "f g\\ ", "h"]
    assert list(table.rows) == [3, 7, 8, 9, 10]


def test_whole_commands_on_one_line_pass(saved):
    lines = [
        "for i in 1 2; do echo $i; done",
        "if true; then a; fi",
        "cd x && make",
        "X=1 ./run 'a |' \"it's\" $'b\\'c' \\&",
        'echo "$(echo "it\'s")" $((1 << 2)) <<< x',
        "a & b & wait",
        "source job.sh 1",
        "done.sh; find . -exec rm {} +",
    ]
    assert values(read_commands(saved("\n".join(lines)))) == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("#!/bin/sh\n#SBATCH -n 2\na\n", "f:2: #SBATCH makes this a batch script"),
        ("a\n\nfor i in 1 2; do\n b\ndone\n", 'f:3: "for i in 1 2; do" is part of a command of several lines'),
        ("a\nf() {\n b\n}\n", "f:2: .* several lines"),
        ("a |\n b\n", "f:1: .* several lines"),
        ("a\ncat <<EOF\nx\nEOF\n", "f:2: .* several lines"),
        ("a\npython -c '\nprint(1)'\n", "f:2: .* not closed"),
        ("cd data\na\n", "f:1: .* --setup"),
        ('a\nOUT="x y"\nb $OUT\n', "f:2: .* --setup"),
        ("a\nb &\nwait\n", "f:2: .* remove the &"),
        ("a\nb \\\n", "f:2: the last command ends in a backslash"),
        ("# nothing\n", "has no commands"),
    ],
)
def test_what_cannot_run_line_by_line_is_refused(saved, content, message):
    with pytest.raises(InvalidJob, match=message):
        read_commands(saved(content))
