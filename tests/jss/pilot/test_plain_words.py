"""A job whose `Arguments` need no shell gets none, and cannot tell."""

import asyncio
import base64
import os
import random
import shutil
import subprocess

import pytest

from jss.pilot import messages as m
from jss.pilot.job import plain_words
from tests.support.lone_pilot import lone_pilot

PIECES = [*map(chr, range(1, 128)), *"é\xa0\x85\u2003漢", *" \t''\"\"aa==" * 6, "a=~", ":~", "{a,b}", "[a]", "$A", "''"]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_bash_finds_the_same_words_in_any_text_that_is_taken_for_plain(tmp_path, locale):
    chance = random.Random(1)
    texts = {"".join(chance.choices(PIECES, k=chance.randrange(9))) for _ in range(30_000)}
    plain = {text: words for text in sorted(texts) if (words := plain_words.split(text)) is not None}
    (tmp_path / "a").touch()  # For a glob to find.
    script = "show() { printf '%s\\0' $# \"$@\"; }; set show\n" + "".join(f'"$@" {text}\n' for text in plain)
    shown = subprocess.run(
        [shutil.which("bash")], input=script.encode(), cwd=tmp_path, env={"LC_ALL": locale}, capture_output=True
    )
    expected = [word for words in plain.values() for word in (str(len(words)), *words)]
    assert (shown.stdout.decode().split("\0")[:-1], shown.stderr) == (expected, b"")
    assert len(plain) > 3000 and sum("'" in text for text in plain) > 100


def test_ordinary_arguments_are_plain():
    words = plain_words.split("""-n 1  --out=a/b.txt x#1 'a "$b' --name="two words" '' 50% é""")
    assert words == ["-n", "1", "--out=a/b.txt", "x#1", 'a "$b', "--name=two words", "", "50%", "é"]


def test_every_builtin_is_left_to_bash():
    builtins = subprocess.check_output(["bash", "-c", "compgen -b"], text=True).split()
    assert "echo" in builtins and not any(plain_words.is_plain_program(name, {"PATH": "/bin"}) for name in builtins)


def test_a_job_cannot_tell_whether_it_had_a_shell(tmp_path):
    """Each runs again with a comment after its arguments, which only bash can read."""
    files = {
        "bare": "[[ $1 == a ]] && echo bash read this",
        "broken": "#!/no/such/shell",
        "profile": "export READ=yes",
        "home/bin/mine": "#!/bin/sh\necho mine",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o600 if name == "profile" else 0o700)
    (tmp_path / "link").symlink_to("home")
    cases = [
        ("printenv", "PWD SHLVL _", {}),
        ("cat", "/proc/self/cmdline", {}),
        ("sh", "-c 'kill -USR1 $$'", {}),
        ("echo", "--version", {}),
        ("time", "--no-such-option", {}),
        ("cat", "a", {"BASH_FUNC_cat%%": "() { echo a function; }"}),
        ("printenv", "READ", {"BASH_ENV": f"{tmp_path}/profile"}),
        ("printenv", "PWD", {"PWD": "/"}),
        ("mine", "a", {"HOME": f"{tmp_path}/home", "PATH": f"~/bin:{os.defpath}"}),
        *((name, "a", {}) for name in ("absent", "./absent", "../bare", "../broken", "../profile", "../home")),
    ]

    async def run(pilot, attempt, program, arguments, environment):
        script = f'\n"$@" {arguments}'
        pilot.send(m.Run(attempt, 1, [program], script, environment=environment, folder=f"{tmp_path}/link"))
        report = await pilot.next(m.Finished)
        return report.exit_code, [(each.index, base64.b64decode(each.content)) for each in report.outputs]

    async def story():
        async with lone_pilot(tmp_path) as pilot:
            for number, (program, arguments, environment) in enumerate(cases):
                plain = await run(pilot, 2 * number + 1, program, arguments, environment)
                assert plain == await run(pilot, 2 * number + 2, program, f"{arguments} #", environment), program
            # Bash would have complained of the locale.
            assert await run(pilot, 100, "/bin/true", "a", {"LC_ALL": "none"}) == (0, [])

    asyncio.run(story())
