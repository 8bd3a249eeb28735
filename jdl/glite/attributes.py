"""The attributes of a job description that Muster knows. `ATTRIBUTES` has one entry for each."""

import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final

from jdl import description as types
from jdl import notify_targets
from jdl.classad.evaluator import ClassAd
from jdl.classad.values import Value
from jdl.errors import quoted
from jdl.glite import converters as to
from jdl.glite import data, job_types, scheduling, sharing

Conversion = Callable[[Value], object]


TEXTS: Final = """
    BatchSystem CertificateSubject ce_id DataCatalog DataCatalogType Delegation_ID DSUpload
    GPUModel HLRLocation InputSandboxPath JobProvenance LB_sequence_code LBAddress ListenerHost ListenerPipeName
    lrms_type MwVersion NodeName node_type OutputSandboxPath PerusalFilesDestURI
    PerusalListFileURI ReplicaCatalog SignificantAttributes StorageIndex UserContact VOMS_FQAN
    WMPInputSandboxBaseURI ZippedISB

    InteractiveAgent InteractiveAgentArguments

    DIRACSetup GridCE GridRequiredCEs InputDataModule InputDataPolicy JobGroup JobSplitType LogLevel Owner
    OwnerDN OwnerGroup OwnerName PilotType Platform SubmitPools SystemConfig Tags
"""
"""Their values may be bare words."""

VALUES: Final = """
    AllowZippedISB CERequirements CurrentStep EnableWMSFeedback ExpiryTime fuzzy_factor FuzzyRank JobState JobSteps
    ListenerPort PerusalFileEnable PerusalTimeInterval ShortDeadlineJob
    UserTags

    JobID JobRequirements MaxNumberOfProcessors
"""


class Support(enum.Enum):
    HONOURED = enum.auto()
    MATCHED = enum.auto()
    """An expression that the broker evaluates against each resource."""
    IGNORED = enum.auto()
    """It draws a warning: the job is still right without it."""
    REFUSED = enum.auto()
    """It is an error, unless it asks for nothing: the job would run, and silently be wrong."""
    GROUP = enum.auto()
    """It makes several jobs of a description, and is taken out before any of them is read."""


@dataclass(frozen=True, slots=True)
class Attribute:
    name: str
    fields: Mapping[str, Conversion] = field(default_factory=dict)
    """The fields of `JobDescription` that it fills. Attributes that fill the same one must agree."""
    defaults: Mapping[str, Conversion] = field(default_factory=dict)
    """The fields that it may fill, unless another attribute states them."""
    check: Conversion | None = None
    aliases: tuple[str, ...] = ()
    spec_names: tuple[str, ...] = ()
    """Its spellings in the CrossGrid specification, under which files join the sandboxes by themselves."""
    sandbox: "Attribute | None" = None
    """The sandbox that its file joins under those spellings."""
    textual: bool = True
    """Its value is text, which may be written as bare words."""
    support: Support = Support.HONOURED
    instead: str = ""
    """What happens in place of what an ignored attribute asks for, if that is more than nothing."""
    remark: Callable[[Value], str] | None = None
    """The warning, if any, that a value deserves: a sentence that lacks only the attribute's name."""

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.name, *self.aliases, *self.spec_names


def _number(
    name: str, field: str, field_type: object, aliases: tuple[str, ...] = (), spec_names: tuple[str, ...] = ()
) -> Attribute:
    fields = {field: to.number(field_type)}
    return Attribute(name, fields, aliases=aliases, spec_names=spec_names, textual=False)


def _flag(name: str, field: str, aliases: tuple[str, ...] = ()) -> Attribute:
    return Attribute(name, {field: to.boolean}, aliases=aliases, textual=False)


def _each(support: Support, names: str, *, textual: bool = True, instead: str = "") -> list[Attribute]:
    return [Attribute(name, textual=textual, support=support, instead=instead) for name in names.split()]


_count = to.number(types.Count)
_retries = to.number(types.Retries)


def _shallow_retries(value: Value) -> object:
    return to.UNSTATED if value in (-1, "-1") else _retries(value)  # The dialects give -1 its meaning.


def _only_variables(value: Value) -> None:
    """gLite hands each entry to a shell. A job that got the text of a command, for its output, would be wrong."""
    entries = () if isinstance(value, ClassAd) else to.names(value)
    for name, _, text in (entry.partition("=") for entry in entries):
        if not text.startswith("'") and re.search(r"`[^`]++`|(?<!\\)\$(?:\(|\{(?!\w++\})[^{}]++\})", text):
            advice = "compute it in Setup, or put the value in single quotes to keep it as text"
            raise to.Unfit(f"expands only $NAME and ${{NAME}}, and {quoted(name)} has more; {advice}")


_INPUTS = Attribute("InputSandbox", {"input_sandbox": to.input_files}, spec_names=("input_files", "input_file"))
_OUTPUTS = Attribute("OutputSandbox", {"output_sandbox": to.output_files}, spec_names=("output_file", "output_files"))

ATTRIBUTES: Final = (
    # The program.
    Attribute("Type", check=job_types.single_job),
    Attribute("JobName", {"name": to.text}),
    Attribute("Executable", {"executable": to.nonempty_text}),
    Attribute("Arguments", {"arguments": to.shell_text, "argv": to.argument_vector}),
    Attribute("Environment", {"environment": to.environment}, check=_only_variables),
    Attribute("ExecutionEnvironment", {"environment": to.encoded_environment}),
    Attribute("WorkingDirectory", {"working_directory": to.optional_text}),
    Attribute("HTCondorAd", {"htcondor_ad": to.expressions}, textual=False),
    Attribute("SiteValues", {"site_values": to.expressions}, textual=False),
    Attribute("Setup", {"setup": to.shell_lines}),
    Attribute("Prologue", {"prologue": to.program}),
    Attribute("PrologueArguments", {"prologue_arguments": to.word}),
    Attribute("Epilogue", {"epilogue": to.program}),
    Attribute("EpilogueArguments", {"epilogue_arguments": to.word}),
    # Its files.
    Attribute("StdInput", {"stdin": to.local_file}, spec_names=("stdin",), sandbox=_INPUTS),
    Attribute("StdOutput", {"stdout": to.optional_text}, spec_names=("stdout",), sandbox=_OUTPUTS),
    Attribute("StdError", {"stderr": to.optional_text}, spec_names=("stderr",), sandbox=_OUTPUTS),
    _INPUTS,
    _OUTPUTS,
    Attribute("InputRenames", {"input_names": to.renames}),
    Attribute("OutputRenames", {"output_names": to.renames}),
    Attribute("InitialDirectory", check=to.text),
    _flag("ShipExecutable", "ships_executable"),
    _flag("CollectNewFiles", "collects_new_files"),
    _flag("OutputsOnSuccess", "outputs_on_success"),
    _flag("InPlace", "in_place"),
    # These three depend on the sandboxes, so the reader applies them last.
    Attribute("InputSandboxBaseURI", check=to.text),
    Attribute("OutputSandboxBaseDestURI", check=to.text),
    Attribute("OutputSandboxDestURI", check=to.texts),
    # Its logical files.
    Attribute("InputData", {"input_data": data.logical_files}),
    Attribute("DataRequirements", check=data.required_files, textual=False),
    Attribute("DataAccessProtocol", {"data_protocols": data.protocols}),
    Attribute("OutputData", {"output_data": data.stored_files}),
    Attribute("OutputSE", check=to.names),
    Attribute("OutputPath", check=data.output_folder),
    # Its credentials.
    Attribute("X509UserProxy", {"proxy": to.local_file}),
    Attribute("TokenFile", {"token_file": to.local_file}, aliases=("BearerTokenFile",)),
    Attribute("MyProxyServer", {"myproxy_server": to.server}),
    # What it runs on.
    Attribute(
        "JobType",
        {"mpi": job_types.is_mpi, "flavour": job_types.flavour_of_type, "interactive": job_types.is_interactive},
        {"same_site": job_types.is_one_site},
        spec_names=("Application_type",),
        remark=job_types.idle_type,
    ),
    Attribute("SubJobType", {"flavour": job_types.flavour, "mpi": lambda _: True}),
    _flag("SameSite", "same_site"),
    _number("CPUNumber", "cpu_number", types.Count, ("NodeNumber", "NumberOfProcessors"), ("CPUcount",)),
    Attribute("MinNumberOfProcessors", defaults={"cpu_number": _count}, check=_count, textual=False),
    _number("HostNumber", "hosts", types.Count),
    _number("SMPGranularity", "cpus_per_host", types.Count),
    _flag("WholeNodes", "whole_nodes", aliases=("WholeNode",)),
    _number("CPUsPerRank", "cpus_per_rank", types.Count),
    _number("WallTime", "wall_time", types.TimeLimit),
    _number("Memory", "memory", types.Megabytes),
    _number("GPUs", "gpus", types.GPUs, ("GPUNumber",)),
    Attribute("MaxOutputSandboxSize", {"output_limit": scheduling.output_bytes}, textual=False),
    Attribute("MaxOutputSize", {"output_limit": scheduling.output_megabytes}, textual=False),
    Attribute("Requirements", check=to.boolean, textual=False, support=Support.MATCHED),
    Attribute("Rank", check=to.score, textual=False, support=Support.MATCHED),
    Attribute("SetRequirements", check=to.boolean, textual=False, support=Support.MATCHED),
    Attribute("SetRank", check=to.score, textual=False, support=Support.MATCHED),
    Attribute("MinBandwidth", {"min_bandwidth": sharing.bandwidth}, textual=False),
    Attribute("UniqueResources", {"unique_resources": sharing.unique_resources}),
    Attribute("Reservation", {"reservation": sharing.reservation}),
    Attribute("VirtualOrganisation", {"vo": to.text}, aliases=("VirtualOrganization",)),
    # These four become conditions of its Requirements.
    Attribute("Site", check=to.site_names, aliases=("Sites",)),
    Attribute("BannedSites", check=to.site_names, aliases=("BannedSite",)),
    Attribute("SubmitTo", check=to.names),
    Attribute("CPUTime", check=to.number(types.Pause), aliases=("MaxCPUTime",), textual=False),
    # How it is scheduled.
    _number("Priority", "priority", types.Priority),
    _flag("Interactive", "interactive"),
    Attribute("Preemption", {"preemption": scheduling.preemption}),
    Attribute("StartTime", {"start_time": scheduling.start_time}, textual=False),
    Attribute("Notify", {"notify": notify_targets.targets}),
    _number("RetryCount", "retry_count", types.Retries),
    Attribute("ShallowRetryCount", {"shallow_retry_count": _shallow_retries}, textual=False),
    _number("FailureRetryCount", "failure_retries", types.Retries),
    Attribute("FinalExitCodes", {"final_exit_codes": scheduling.exit_codes}, textual=False),
    _flag("StartHeld", "starts_held"),
    _number("AllocationTrials", "allocation_trials", types.Count),
    _number("HoldRetryInterval", "hold_retry_interval", types.Pause),
    _number("CoallocationTimeout", "coallocation_timeout", types.TimeLimit),
    _number("RankPatience", "rank_patience", types.Pause),
    # What a broker adds for the Job Submission Service.
    Attribute("dg_jobId", {"job_id": to.optional_text}, aliases=("edg_jobid",)),
    Attribute("GlobusResourceContactString", {"resources": to.names}),
    Attribute("QueueName", {"queue_name": to.word}),
    Attribute("LocalDiskPathname", {"local_disk": to.text}),
    _number("SubmissionTimeout", "submission_timeout", types.TimeLimit),
    # Known, and the job can run without.
    *_each(
        Support.IGNORED, "MaxRAM MinRAM", textual=False, instead="its unit differs among DIRAC's releases; use Memory"
    ),
    *_each(Support.IGNORED, TEXTS),
    *_each(Support.IGNORED, VALUES, textual=False),
    # Known, and not to be left aside.
    *_each(Support.REFUSED, "InputSandboxDestFileName SoftwarePackages"),
    *_each(Support.REFUSED, "AncestorDepth NodesCollocation", textual=False),
    # What makes a sweep, a collection or a DAG.
    *_each(Support.GROUP, "Parameters IdPlaceholder"),
    *_each(Support.GROUP, "ParameterStart ParameterStep ParameterFactor SweepSize SweepColumns", textual=False),
    *_each(Support.GROUP, "Nodes Dependencies DefaultNodeRetryCount DefaultNodeShallowRetryCount", textual=False),
    Attribute("max_running_nodes", aliases=("Max_nodes_running",), textual=False, support=Support.GROUP),
)

SPELLINGS: Final = tuple(spelling for attribute in ATTRIBUTES for spelling in attribute.spellings)
BY_NAME: Final = {name.lower(): attribute for attribute in ATTRIBUTES for name in attribute.spellings}
TEXTUAL: Final = frozenset(name for name, attribute in BY_NAME.items() if attribute.textual)
SPEC_NAMES: Final = frozenset(name.lower() for attribute in ATTRIBUTES for name in attribute.spec_names)


def canonical(name: str) -> str:
    """The one lower-case name for all the spellings of an attribute."""
    key = name.lower()
    return BY_NAME[key].name.lower() if key in BY_NAME else key
