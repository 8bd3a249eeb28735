"""The `muster.Command` that runs one of Snakemake's jobs."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.settings import SharedFSUsage
from snakemake_interface_executor_plugins.utils import encode_target_jobs_cli_args, format_cli_pos_arg

import muster
from snakemake_executor_plugin_muster import resources, run_job, software
from snakemake_executor_plugin_muster.jobs import Job, title
from snakemake_executor_plugin_muster.transfer import Delivery, Transfer

_DEFAULT_JOB_NAME = "snakejob.{name}.{jobid}.sh"
_ENTER_FOLDER = """\
waited=0
until [ -e {mark} ]; do
    if [ $((waited += 1)) -gt {seconds} ]; then
        echo "site $MUSTER_SITE does not see the workflow's folder; to send each job its files," \\
            "give --shared-fs-usage none, or choose other sites with --muster-sites" >&2
        exit 1
    fi
    sleep 1
done
cd {folder} || exit"""


class Commands:
    """`executor` gives the parts of Snakemake's command line."""

    def __init__(self, executor: Any) -> None:
        self._executor, self._workflow = executor, executor.workflow
        settings, tmpdir = executor.executor_settings, Path(executor.tmpdir)
        shared = self._workflow.storage_settings.shared_fs_usage
        self._sites = settings.sites
        self._program = Path(shutil.copyfile(run_job.__file__, tmpdir / "run_job.py"))
        self._transfer = None
        if not shared & {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.PERSISTENCE}:
            self._transfer = Transfer(self._workflow, settings.sources, tmpdir)
        self.sends_files = self._transfer is not None
        self.base_dir = self._transfer.top if self._transfer else Path.cwd()
        self._requirements = None
        if SharedFSUsage.SOFTWARE_DEPLOYMENT not in shared:
            self._requirements = tmpdir / "snakemake"  # `muster site cache` shows this name.
            software.write_requirements(self._requirements, settings.python_requirements)
        self.sends_software = self._requirements is not None
        self.requirement_files = list(filter(None, (self._requirements, settings.python_requirements)))

    def command(self, job: Job) -> tuple[muster.Command, Delivery | None]:
        executor, remote = self._executor, self._workflow.remote_execution_settings
        fields, delivery = resources.needs(job, self._sites), None
        python, setup = ("python", []) if self._requirements else (sys.executable, software.search_paths())
        folder = Path(tempfile.mkdtemp(dir=executor.tmpdir, prefix="job-"))
        order_file = folder / "order.json"
        order: dict[str, object]
        if self._transfer:
            program, files, sent, delivery = self._transfer.pack(job, [self._program, order_file], folder)
            order = {"arguments": self._arguments(job) + self._transfer.source_arguments(), "sent": sent}
            fields |= files
        else:
            program, order = [str(self._program), str(order_file)], {"arguments": self._arguments(job)}
            setup.insert(0, self._enter_folder(order_file))
        order_file.write_text(json.dumps(order))
        setup += [f"{{ {text}\n}} || exit" for text in (fields["setup"], remote.precommand) if text]
        fields["setup"] = "\n".join(setup)
        if self._requirements:
            fields["requirements"] = self._requirements
        name = title(job) if remote.jobname == _DEFAULT_JOB_NAME else executor.get_jobname(job)
        return muster.Command([python, *program], **fields, name=name, environment=executor.envvars()), delivery

    def _enter_folder(self, mark: Path) -> str:
        """`mark` tells our folder from another machine's at the same path."""
        return _ENTER_FOLDER.format(
            mark=shlex.quote(str(mark)),
            seconds=int(self._workflow.execution_settings.latency_wait),
            folder=shlex.quote(self._workflow.workdir_init),
        )

    def _arguments(self, job: Job) -> list[str]:
        executor, workflow = self._executor, self._workflow
        general = workflow.spawned_job_args_factory.general_args(executor_common_settings=executor.common_settings)
        line = f"{executor.get_job_args(job)} {general}"
        # Snakemake quotes with `repr`, which a shell reads otherwise if the text has quotes or backslashes.
        unneeded = list(workflow.dag.get_unneeded_temp_files(job))
        for option, texts in (
            ("--target-jobs", encode_target_jobs_cli_args(job.get_target_spec())),
            ("--wait-for-files", [executor.tmpdir, *([] if self._transfer else job.get_wait_for_files())]),
            ("--unneeded-temp-files", unneeded),
            ("--config", workflow.config_settings.config_args),
        ):
            if texts:
                line = line.replace(f"{option} {format_cli_pos_arg(texts)}", shlex.join([option, *texts]), 1)
        words = ["--snakefile", os.fspath(workflow.main_snakefile), *shlex.split(line), "--mode", "remote"]
        if job.is_group() or executor.cores == "all":  # The node may have more than the job's share.
            words += ["--cores", str(max(job.threads, 1))]
        if self._transfer and not self._requirements and workflow.deployment_settings.deployment_method:
            made_here = workflow.persistence  # By default the job would look in its scratch folder.
            words += ["--conda-prefix", str(made_here.conda_env_path)]
            words += ["--apptainer-prefix", str(made_here.container_img_path)]
        return [*words, "--scheduler", "greedy"]  # Another might not be installed there.
