"""What a pilot is told of a job's container."""

from datetime import UTC, datetime

from jdl import images, urls
from jss.pilot.messages import Image
from muster.files.manifest import decode
from muster.messages.work import IMAGE_FOLDER, Work


def image_of(work: Work) -> Image | None:
    job = work.description
    if not job.container_image:
        return None
    image = Image(Image.AT_SITE, urls.redacted(job.container_image), folder=job.container_folder)
    image.entry_point = images.ENTRY_POINT if job.uses_entry_point and job.executable != images.ENTRY_POINT else ""
    if work.image:
        image.kind = Image.FOLDER if work.image.name == IMAGE_FOLDER else Image.FILE
        image.version, image.size = work.image.sha256, work.image.size
    elif reference := images.reference(decode(job.container_image)):
        image.kind, image.name, image.reference = Image.REFERENCE, str(reference), str(reference.exact)
        # A tag that the submitter left to the sites is looked up anew for the submissions of each day.
        image.version = reference.digest or f"{datetime.fromtimestamp(work.submitted, UTC):%F}"
        image.has_tls = not reference.is_on_loopback
        image.by_jss = bool(reference.digest) and job.transfers_container
    return image
