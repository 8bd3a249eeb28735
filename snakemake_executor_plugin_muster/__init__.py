"""`snakemake --executor muster`. Snakemake finds this package by its name, and imports it at every start."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_muster.executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


# Snakemake builds its options from these annotations, and does not understand `X | None`.
@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    sites: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The sites that jobs may run at, unless a rule has muster_sites.", "metavar": "NAME,..."},
    )
    python_requirements: Optional[Path] = field(  # noqa: UP045
        default=None,
        metadata={
            "help": "A requirements.txt with the packages that jobs need besides Snakemake, "
            "where they do not share your software.",
            "metavar": "FILE",
        },
    )
    sources: Optional[list[str]] = field(  # noqa: UP045
        default=None,
        metadata={
            "help": "More files and folders to send with every job, where jobs do not share your folder.",
            "metavar": "PATH",
            "nargs": "+",
            "type": str,
        },
    )

    def __post_init__(self) -> None:
        """Snakemake has yet to change to the folder of `--directory`."""
        if self.python_requirements is not None:
            self.python_requirements = Path(self.python_requirements).absolute()
        self.sources = [os.path.abspath(name) for name in self.sources or ()]


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
    pass_group_args=True,
)
# Not a keyword above: an error here would stop a Snakemake that is too old for it, whichever executor it was to use.
common_settings.can_transfer_local_files = True
