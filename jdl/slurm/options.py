"""The options of `sbatch`: how each is spelt, and what becomes of those that Muster does not act on."""

import enum
from typing import Final, NamedTuple


class Takes(enum.Enum):
    NOTHING = enum.auto()
    VALUE = enum.auto()
    ATTACHED = enum.auto()
    """A value if there is one after `=`."""


class Option(NamedTuple):
    takes: Takes
    warning: str = ""
    """Why it has no effect, if its author would expect one."""
    refusal: str = ""
    """What to do instead, if the job would be another without it."""


def _options(spellings: str, warning: str = "", refusal: str = "") -> dict[str, Option]:
    """A name ends in `=` if it takes a value, and in `?` if it may."""
    takes = {"=": Takes.VALUE, "?": Takes.ATTACHED}
    return {
        word.rstrip("=?"): Option(takes.get(word[-1], Takes.NOTHING), warning, refusal) for word in spellings.split()
    }


_IN_THE_SITE = "put it in the `directives` of a site"

OPTIONS: Final = {
    **_options(
        "account= array= begin= chdir= clusters= constraint= cpus-per-gpu= cpus-per-task= dependency= error= exclusive?"
        " export= gpus= gpus-per-node= gpus-per-task= gres= hold ignore-pbs input= job-name= mail-type= mail-user= mem="
        " mem-per-cpu= mem-per-gpu= mincpus= nice? no-requeue nodes= ntasks= ntasks-per-gpu= ntasks-per-node="
        " open-mode= output= overcommit partition= qos= requeue signal= time="
    ),
    # These tune or report on a job, and leave its result as it is.
    **_options(
        "acctg-freq= comment= contiguous cpu-freq= delay-boot= distribution= extra= get-user-env? gpu-bind= gpu-freq="
        " gres-flags= hint= kill-on-invalid-dep= mem-bind= no-kill? ntasks-per-core= ntasks-per-socket= oversubscribe"
        " parsable power= profile= quiet spread-job switches= threads-per-core= time-min= tres-bind= use-min-nodes"
        " verbose wait-all-nodes= wckey="
    ),
    **_options(
        "batch= cluster-constraint= core-spec= cores-per-socket= exclude= extra-node-info= mcs-label= network= prefer="
        " reboot segment= sockets-per-node= thread-spec= tmp=",
        warning=f"the job runs in a pilot, whose node is already chosen; {_IN_THE_SITE}",
    ),
    **_options("priority=", warning="use --nice, or `muster submit --priority`"),
    **_options("propagate?", warning="set limits with `ulimit` in the script"),
    **_options("wait", warning="`muster run` waits for the job"),
    **_options("nodelist= nodefile= reservation=", refusal=f"{_IN_THE_SITE}, and choose that with --site"),
    **_options("bb= bbf=", refusal="have the script copy its files, or send them with `muster submit --input`"),
    **_options("container= container-id=", refusal="name an image with `muster submit --image`"),
    **_options("deadline=", refusal="remove it, and cancel the job if it is too late"),
    **_options("export-file=", refusal="name the variables in --export"),
    **_options("gpus-per-socket= tres-per-task=", refusal="use --cpus-per-task and --gpus-per-node"),
    **_options("licenses=", refusal="use `muster submit --set UniqueResources=NAME`"),
    **_options("test-only", refusal="use `muster check` or `muster match`"),
    **_options("uid= gid=", refusal="jobs run as your login at each site, so remove it"),
    **_options("wrap=", refusal="put the command in the script"),
    **_options("help usage version", refusal="remove it"),
}

ALIASES: Final = {"tasks-per-node": "ntasks-per-node", "cluster": "clusters", "workdir": "chdir"}

_LETTERS = (
    "A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency e:error F:nodefile"
    " G:gpus H:hold h:help i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes n:ntasks"
    " O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time V:version v:verbose W:wait"
    " w:nodelist x:exclude"
)
LETTERS: Final = {pair[0]: pair[2:] for pair in _LETTERS.split()}

_PLAINLY_NAMED = (
    "account clusters constraint container cpus-per-gpu error exclusive export gpus gpus-per-node gpus-per-task gres"
    " input job-name mem-per-cpu mem-per-gpu no-requeue open-mode output overcommit partition qos requeue reservation"
    " signal"
)
VARIABLES: Final = {
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in _PLAINLY_NAMED.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
}
"""The submitter's variables that stand for options, and override the script's."""

MEMORY: Final = ("mem", "mem-per-cpu", "mem-per-gpu")
"""These exclude each other."""
