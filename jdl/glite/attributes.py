"""The table of JDL attributes that Muster knows.

A plain attribute, which fills one field, is declared on that field in `jdl.description`. The others are declared here.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, Literal, get_args, get_origin

from jdl import notify_targets
from jdl.classad.values import Value
from jdl.description import ATTRS, BEFORE_START, Attr, Modify, Pause, plain_type
from jdl.glite import converters as to
from jdl.glite import data, job_types

Conversion = Callable[[Value], object]


_IGNORED_TEXTS = """
    BatchSystem CertificateSubject ce_id DataCatalog DataCatalogType Delegation_ID DSUpload
    GPUModel HLRLocation InputSandboxPath JobProvenance LB_sequence_code LBAddress ListenerHost ListenerPipeName
    lrms_type MwVersion NodeName node_type OutputSandboxPath PerusalFilesDestURI
    PerusalListFileURI ReplicaCatalog SignificantAttributes StorageIndex UserContact VOMS_FQAN
    WMPInputSandboxBaseURI ZippedISB

    InteractiveAgent InteractiveAgentArguments

    DIRACSetup GridCE GridRequiredCEs InputDataModule InputDataPolicy JobGroup JobSplitType LogLevel Owner
    OwnerDN OwnerGroup OwnerName PilotType Platform SubmitPools SystemConfig Tags
"""

_IGNORED_VALUES = """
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
    """The attribute draws a warning: the job is still right without it."""
    REFUSED = enum.auto()
    """The attribute is an error, unless it asks for nothing: the job would run, and silently be wrong."""
    GROUP = enum.auto()
    """The attribute makes a group, and is taken out before any of the group's jobs is read."""


@dataclass(frozen=True, slots=True)
class Attribute:
    name: str
    fields: Mapping[str, Conversion] = field(default_factory=dict)
    """The fields of `JobDescription` that it fills. Attributes that fill the same one must agree."""
    defaults: Mapping[str, Conversion] = field(default_factory=dict)
    """The fields that it may fill, unless another attribute states them."""
    check: Conversion | None = None
    aliases: tuple[str, ...] = ()
    crossgrid: tuple[str, ...] = ()
    """The spellings in the CrossGrid specification, under which files join the sandboxes by themselves."""
    sandbox: str = ""
    """The attribute whose list its file joins under those spellings."""
    textual: bool = True
    """The value is text, which may be written as bare words."""
    support: Support = Support.HONOURED
    modify: Modify = Modify.NEVER
    instead: str = ""
    """What happens in place of what an ignored attribute asks for, if that is more than nothing."""
    remark: Callable[[Value], str] | None = None
    """The warning, if any, that a value deserves: a sentence that lacks only the attribute's name."""

    @property
    def spellings(self) -> tuple[str, ...]:
        return self.name, *self.aliases, *self.crossgrid


def _plain(field: str, attr: Attr) -> Attribute:
    """The attribute that a field of `JobDescription` declares."""
    kind, annotation, is_optional = plain_type(field)
    modules = (to, data, notify_targets)
    if attr.read:
        conversion = next(getattr(module, attr.read) for module in modules if hasattr(module, attr.read))
    elif kind in (int, float):
        conversion = to.number(annotation)
    elif get_origin(kind) is Literal:
        conversion = to.choice(get_args(kind))
    else:
        text = to.optional_text if is_optional else to.text
        conversion = {bool: to.boolean, str: text, tuple[str, ...]: to.names}[kind]
    return Attribute(
        attr.name,
        {field: conversion},
        aliases=attr.aliases,
        crossgrid=attr.crossgrid,
        sandbox=attr.sandbox,
        textual=attr.textual and kind not in (bool, int, float),
        modify=attr.modify,
    )


def _matched(name: str, check: Conversion) -> Attribute:
    return Attribute(name, check=check, textual=False, support=Support.MATCHED, modify=BEFORE_START)


def _each(support: Support, names: str, *, textual: bool = True, instead: str = "") -> list[Attribute]:
    return [Attribute(name, textual=textual, support=support, instead=instead) for name in names.split()]


ATTRIBUTES: Final = (
    *(_plain(field, attr) for field, attr in ATTRS.items() if attr.name),
    # These fill several fields, or a field that a plain attribute fills too.
    Attribute("Arguments", {"arguments": to.shell_text, "argv": to.argument_vector}),
    Attribute("ExecutionEnvironment", {"environment": to.encoded_environment}),
    Attribute(
        "JobType",
        {"mpi": job_types.is_mpi, "flavour": job_types.flavour_of_type, "interactive": job_types.is_interactive},
        {"same_site": job_types.is_one_site},
        crossgrid=("Application_type",),
        remark=job_types.type_warning,
    ),
    Attribute("SubJobType", {"flavour": job_types.flavour, "mpi": lambda _: True}),
    Attribute("MinNumberOfProcessors", defaults={"cpu_number": to.count}, check=to.count, textual=False),
    Attribute("MaxOutputSize", {"output_limit": to.output_megabytes}, textual=False, modify=BEFORE_START),
    # The reader applies these once the fields are filled.
    Attribute("Type", check=job_types.single_job),
    Attribute("InitialDirectory", check=to.text),
    Attribute("InputSandboxBaseURI", check=to.text),
    Attribute("OutputSandboxBaseDestURI", check=to.text),
    Attribute("OutputSandboxDestURI", check=to.texts),
    Attribute("DataRequirements", check=data.required_files, textual=False),
    Attribute("OutputSE", check=to.names),
    Attribute("OutputPath", check=data.output_folder),
    _matched("Requirements", to.boolean),
    _matched("Rank", to.score),
    _matched("SetRequirements", to.boolean),
    _matched("SetRank", to.score),
    # These four become conditions of the job's Requirements.
    Attribute("Site", check=to.site_names, aliases=("Sites",), modify=BEFORE_START),
    Attribute("BannedSites", check=to.site_names, aliases=("BannedSite",), modify=BEFORE_START),
    Attribute("SubmitTo", check=to.names, modify=BEFORE_START),
    Attribute("CPUTime", check=to.number(Pause), aliases=("MaxCPUTime",), textual=False, modify=BEFORE_START),
    # Known, and the job can run without.
    *_each(
        Support.IGNORED, "MaxRAM MinRAM", textual=False, instead="its unit differs among DIRAC's releases; use Memory"
    ),
    *_each(Support.IGNORED, _IGNORED_TEXTS),
    *_each(Support.IGNORED, _IGNORED_VALUES, textual=False),
    # Known, and the job would be wrong without.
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
CROSSGRID_NAMES: Final = frozenset(name.lower() for attribute in ATTRIBUTES for name in attribute.crossgrid)


def canonical(name: str) -> str:
    """The one lower-case name for all the spellings of an attribute."""
    key = name.lower()
    return BY_NAME[key].name.lower() if key in BY_NAME else key
