"""The names that other programs may use. One that has been released is never taken out of these lists."""

import re
from importlib import import_module

import pytest

from tests.support.manual import prose, spans

SAGA_CONSTANTS = """
    UNKNOWN NEW PENDING RUNNING SUSPENDED DONE FAILED CANCELED FINAL ALL ANY STATE STATE_DETAIL
    NAME EXECUTABLE ARGUMENTS ENVIRONMENT PRE_EXEC POST_EXEC WORKING_DIRECTORY INPUT OUTPUT ERROR FILE_TRANSFER CLEANUP
    INTERACTIVE JOB_START_TIME WALL_TIME_LIMIT TOTAL_CPU_TIME TOTAL_CPU_COUNT TOTAL_GPU_COUNT TOTAL_PHYSICAL_MEMORY
    SPMD_VARIATION NUMBER_OF_PROCESSES PROCESSES_PER_HOST THREADS_PER_PROCESS CPU_ARCHITECTURE SYSTEM_ARCHITECTURE
    OPERATING_SYSTEM_TYPE CANDIDATE_HOSTS QUEUE PROJECT JOB_CONTACT
    ID SERVICE_URL EXECUTION_HOSTS CREATED STARTED FINISHED EXIT_CODE"""
JSS = "JSS JSSStatus JSS_OK JSS_CONNECTION_ERROR JSS_REQUEST_REFUSED"

PUBLIC = {
    "muster": """
        Client Command JobFile Console ReplicaCatalogue ReservationCalendar
        ActionResult CallFailed Executor Future
        Change Event Explanation Finding JobStatus ListedReplica Matches PilotStatus Progress Replica
        Reservation Reservations State FailureCause SiteUsage
        MusterError ConfigError InvalidJob NoRoom NotAuthorized OutputConflict Refused Timeout UnknownJob
        Unreachable""",
    "muster.saga": f"""
        job task Callback Context Session Url {SAGA_CONSTANTS}
        SagaException AlreadyExists AuthenticationFailed AuthorizationFailed BadParameter DoesNotExist IncorrectState
        IncorrectURL NoSuccess NotImplemented PermissionDenied Timeout""",
    "muster.saga.job": f"Container Description Job Service {SAGA_CONSTANTS}",
    "muster.saga.task": "Container ALL ANY UNKNOWN NEW RUNNING DONE FAILED CANCELED",
    "muster.bes": "BESClient Activity ActivityState ActivityStatus FactoryAttributes Resource Fault UnknownActivity",
    "jdl": """
        evaluate literal parse parse_expression ClassAd Expression Value ERROR UNDEFINED AbsoluteTime RelativeTime
        read read_file read_job Document JobDescription Reading Setting JDLError""",
    "jdl.jsdl": "read_jsdl read_jsdl_element write_jsdl write_jsdl_element",
    "jss": JSS,
    "jss.client": f"{JSS} Event Turn Ended Granted Outcome Resumed Running Stalled Suspended",
    "jss.sites.adaptor": """
        Adaptor Facts Presence Sighting SiteError NodeType NotSent Home PilotRecord SiteConfig SiteTraits Ticket""",
    "jss.sites.queueing": "QueueingSite",
    "muster_testbed.cluster": "Cluster ClusterError missing",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_just_its_list(name):
    module = import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_the_python_page_names_the_public_modules():
    promise = prose("docs/reference/python.md", "What is public")
    assert {span for span in spans(promise) if re.fullmatch(r"[a-z][a-z._]+", span)} == set(PUBLIC)
