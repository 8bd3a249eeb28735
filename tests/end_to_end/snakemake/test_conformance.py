"""Snakemake's own tests for executor plug-ins. The classes that would contact an S3 server are left out."""

import pytest
from snakemake.common import tests as snakemakes

from snakemake_executor_plugin_muster import ExecutorSettings


class TestWithASharedFolder(snakemakes.TestWorkflowsLocalStorageBase):
    __test__ = True

    @pytest.fixture(autouse=True)
    def home(self, roamer, monkeypatch):
        monkeypatch.setenv("MUSTER_HOME", str(roamer.home.path))

    def get_executor(self):
        return "muster"

    def get_executor_settings(self):
        return ExecutorSettings()
