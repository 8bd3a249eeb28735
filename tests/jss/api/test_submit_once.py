"""What a broker's submissions count on, against a real JSS."""

from jss import JSS, JSS_REQUEST_REFUSED
from muster.messages.direct import ConfirmTurn, Turn
from muster.messages.jss import Ended
from muster.runtime import launcher
from muster_testbed.grid import until
from tests.support.jss_client import JSSClient

URI = "https://rb/1"


def test_a_dispatch_is_taken_once_or_never_and_only_at_the_queue_and_disk_that_it_names(user):
    user.configure({"local": {"cpus": 1, "workdir": f"{user.home.path}/disk"}})
    launcher.start(user.home, ["jss"])
    client = JSSClient(user)
    with JSS.of(user.home, "broker") as service:

        def submit(dispatch_number, more=""):
            text = f'Executable = "/bin/true"; dg_jobId = "{URI}"; GlobusResourceContactString = "local"; {more}'
            return service.job_submit(text, user.folder, user.folder, Turn(dispatch_number, "1", 1))

        for name in ("QueueName", "LocalDiskPathname"):
            assert submit(1, f'{name} = "/other";') == ""
            assert service.status == JSS_REQUEST_REFUSED and f'{name} is "/other"' in service.error_message()
        assert not client.ask(ConfirmTurn(URI, 1))
        assert submit(1) == "" and "given this submission up" in service.error_message()
        assert submit(2, f'LocalDiskPathname = "{user.home.path}/disk/";') == URI
        until(lambda: any(isinstance(each, Ended) for each in service.notices(1)))
        user.kill_daemon("jss")
        launcher.start(user.home, ["jss"])
        assert client.ask(ConfirmTurn(URI, 2)) and submit(2) == URI
        assert [each.event for each in service.events(URI)].count("Accepted") == 1
