"""What a pilot is told of a job that checkpoints: what to start from, and when to have it save."""

from jss.model import LONGEST_WARNING, Dispatch, Pilot
from jss.pilot.files.names import belongs
from jss.pilot.messages import Input, Run
from jss.resources import lifetime
from muster.files import manifest
from muster.messages.work import OutputFile

_SHARE_OF_LIFETIME = 0.25


def add_checkpoint(run: Run, dispatch: Dispatch, pilots: list[Pilot], now: float) -> None:
    order, job = dispatch.order, dispatch.order.work.description
    run.checkpoint, run.checkpoint_exit_code = list(job.checkpoint_files), job.checkpoint_exit_code
    run.time_used = order.time_used
    run.restored = [_input(each, each.name) for each in order.checkpoint if each.name]
    if run.part == 0:
        run.restored_streams = [_input(each, each.key[-1]) for each in order.checkpoint if not each.name]
    if order.checkpoint:  # It takes the place of those inputs that it has grown from.
        names = {each.name for each in run.restored}
        own = [entry for entry in job.checkpoint_files if entry != "."]
        run.inputs = [
            each
            for each in run.inputs
            if not ((each.name in names and not manifest.is_folder(each)) or any(belongs(each.name, e) for e in own))
        ]
    if ends := [(pilot.record.expires, pilot) for pilot in pilots if pilot.record.expires]:
        end, first = min(ends, key=lambda each: each[0])
        usual = min(_SHARE_OF_LIFETIME * (lifetime(first.record.size.walltime) or 0), LONGEST_WARNING)
        # The program has half of the warning to save, and its pilot the other half to send that home.
        warning = min(job.warning_time or usual or LONGEST_WARNING, (end - now) / 2)
        run.checkpoint_in, run.checkpoint_grace = end - now - warning, warning / 2
        is_chosen = job.warning_time or "warningsignal" in job.attributes
        run.checkpoint_signal = f"SIG{job.warning_signal.upper()}" if is_chosen else "SIGTERM"


def _input(file: OutputFile, name: str) -> Input:
    return Input(name, file.sha256, file.size, **manifest.attributes(file))
