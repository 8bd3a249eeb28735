"""Stand-in batch commands, for the faults that a real scheduler cannot be made to show.

Each logs its call, and does what the test has written in `NAME.sh`, or else what a sound one would.
Jobs wait in `queue/`, and start at once unless there is a file named `full`.
"""

import sys

_PRELUDE = """\
#!/bin/bash
cd "{folder}"
echo "$*" >> {name}.calls
env > {name}.environment
sound() {{
{sound}
}}
if [ -e {name}.sh ]; then . ./{name}.sh; else sound "$@"; fi
"""
_SOUND = {
    "sbatch": """
        [ "$1" != --test-only ] || return 0
        for word; do case $word in --job-name=*) name=${word#*=} ;; --output=*) log=${word#*=} ;; esac; done
        cp "$word" "queue/$name"
        run='echo $$ > "$0.pid"; bash "$0"; rm -f "$0" "$0.pid"'
        [ -e full ] || setsid -f bash -c "$run" "$PWD/queue/$name" &>"$log" </dev/null
        wc -l < sbatch.calls""",
    "squeue": """
        [[ $* = *"-t PD"* ]] || for job in $(ls queue | grep -v pid); do
            [ -e "queue/$job.pid" ] && echo "$job|1|RUNNING|None" || echo "$job|1|PENDING|Resources"
        done""",
    "scancel": """
        for word; do :; done; job=queue/${word#--name=}
        [ ! -e "$job.pid" ] || kill -- -"$(cat "$job.pid")"
        rm -f "$job" "$job.pid" """,
    "sinfo": 'for n in $(seq 300); do echo "node=main*|1|1000|1-00:00:00|0/1/0/1|(null)|n$n|(null)"; done',
    "scontrol": ":",
    "sacctmgr": ":",
    "condor_status": "echo slot1@node Unclaimed 8 8 16000 undefined undefined",
    "condor_submit": 'sed -n \'s/^MY.MusterTag = "\\(.*\\)"/\\1/p\' "$OLDPWD/$2" > queue/held; echo 7.0 - 7.0',
    "condor_q": '[ ! -e queue/held ] || echo "7.0 $(cat queue/held) 5 0 Transfer output files failure"',
    "condor_rm": "rm queue/held",
}

_IMPATIENT = (
    "import sys; sys.path[0] = sys.argv[0] = sys.argv[1] + '/pilot.pyz'; from jss.pilot import glidein;"
    "assert glidein._LEAST_WAIT; glidein._LEAST_WAIT = 0; sys.exit(glidein.main(sys.argv[1]))"
)
IMPATIENT = f'[ ! -e pilot.pyz ] || exec {sys.executable} -I -S -c "{_IMPATIENT}" "$PWD"'
"""A `setup` whose pilot waits for an absent JSS only as long as the site's `idle`, and not at least 20 seconds."""


class StandIns:
    def __init__(self, folder):
        self.folder = folder
        (folder / "queue").mkdir(parents=True)
        for name, sound in _SOUND.items():
            (folder / name).write_text(_PRELUDE.format(folder=folder, name=name, sound=sound))
            (folder / name).chmod(0o755)

    def misbehave(self, name, script):
        """The script may call `sound "$@"`."""
        (self.folder / "draft").write_text(script)
        (self.folder / "draft").rename(self.folder / f"{name}.sh")

    def behave(self, name):
        (self.folder / f"{name}.sh").unlink()

    def calls(self, name, containing=""):
        path = self.folder / f"{name}.calls"
        return [line for line in path.read_text().splitlines() if containing in line] if path.exists() else []

    def polls(self):
        return len(self.calls("squeue", "-t all"))

    def jobs(self):
        return [path for path in (self.folder / "queue").iterdir() if path.suffix != ".pid"]
