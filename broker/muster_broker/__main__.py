"""`python -m muster_broker`: a home's private Resource Broker, or with `--shared` the one it serves to others."""

from muster.home import BROKER, SHARED_BROKER
from muster.runtime import daemon, pinned_code
from muster_broker.daemon import Daemon
from muster_broker.direct.handlers import blame

parser = daemon.options("Muster's Resource Broker.")
parser.add_argument("--shared", action="store_true", help="serve the members set up with `muster broker`")
arguments = parser.parse_args()
pinned_code.pin("muster_broker", "muster", "jdl", *(["jss"] if arguments.shared else []))
daemon.run(
    SHARED_BROKER if arguments.shared else BROKER,
    arguments,
    lambda lifecycle: Daemon(lifecycle, arguments.shared).run(),
    blame,
)
