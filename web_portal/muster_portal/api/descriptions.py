"""Checking, matching and submitting a description."""

import io
import re
from typing import Annotated, Any, Self

from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import Struct
from pydantic import Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from muster.errors import InvalidJob
from muster.messages.broker import Analysis, Clause, ResourceSet, Verdict
from muster_portal import submission
from muster_portal.access.auth import CurrentAccount, portal_of
from muster_portal.access.guards import BODY_LIMIT
from muster_portal.api.routing import Body, CallersAgent, RequestId, Router
from muster_portal.errors import TooLarge

router = Router("submitting")

_LOCATED = re.compile(r"[^\n:]*(?::([0-9]+):([0-9]+))?: (.*)", re.DOTALL)


class Description(Body):
    description: str
    """In JDL, in JSDL, or as an HTCondor submit file."""


class Draft(Description):
    files: dict[str, str] = Field(default_factory=dict)
    """The text of each file that will be sent with it, by name. One that is only an input may be left empty."""

    def uploads(self) -> list[UploadFile]:
        return [
            UploadFile(io.BytesIO(text.encode(errors="replace")), filename=name) for name, text in self.files.items()
        ]


class Submission(Description):
    hold: bool = False
    request_id: RequestId = None


class Remark(Struct):
    line: int
    """Counted from 1, as is the column. Both are 0 for the description as a whole."""
    column: int
    message: str

    @classmethod
    def of(cls, text: str) -> Self:
        located = _LOCATED.fullmatch(text)
        if located and (located[1] or text.startswith("<")):
            return cls(line=int(located[1] or 0), column=int(located[2] or 0), message=located[3])
        return cls(line=0, column=0, message=text)


class Checked(Struct):
    valid: bool
    type: str | None
    """`job`, `parametric`, `collection` or `dag`."""
    jobs: int
    errors: list[Remark]
    warnings: list[Remark]


class Matched(Struct):
    sets: list[ResourceSet]
    """Best first."""
    obstacle: str
    """When there is no set: why."""
    clauses: list[Clause]
    verdicts: list[Verdict]


class Submitted(Struct):
    id: str
    warnings: list[str]


@router.post("/check")
async def check_description(request: Request, account: CurrentAccount, body: Draft) -> Checked:
    """Answers 200 for an invalid description too. It needs no agent."""
    try:
        portal = portal_of(request)
        async with portal.parse_locks[account.name], submission.uploads(portal, body.uploads()) as folder:
            document = await run_in_threadpool(submission.check, body.description, folder)
    except InvalidJob as error:
        return Checked(valid=False, type=None, jobs=0, errors=[Remark.of(str(error))], warnings=[])
    warnings = list(map(Remark.of, document.warnings))
    return Checked(valid=True, type=document.type, jobs=document.jobs, errors=[], warnings=warnings)


@router.post("/match")
async def match_description(request: Request, agent: CallersAgent, body: Draft) -> Matched:
    """Where the job, or a group's first, could run. Nothing is submitted."""
    async with submission.uploads(portal_of(request), body.uploads()) as folder:
        found = await agent.call(lambda client: submission.match(client, body.description, folder))
    analysis = found.analysis or Analysis([], [])
    return Matched(found.sets, found.obstacle, analysis.clauses, analysis.verdicts)


def _request_body_schemas() -> dict[str, Any]:
    fields = Submission.model_json_schema()
    files = {"type": "array", "items": {"type": "string", "format": "binary"}, "description": "Its input sandbox."}
    form = {**fields, "title": "SubmissionForm", "properties": {**fields["properties"], "files": files}}
    schemas = {"application/json": fields, "multipart/form-data": form, "text/plain": {"type": "string"}}
    return {"requestBody": {"required": True, "content": {kind: {"schema": each} for kind, each in schemas.items()}}}


@router.post("/jobs", status_code=201, openapi_extra=_request_body_schemas())
async def submit_job(
    request: Request,
    response: Response,
    agent: CallersAgent,
    hold: Annotated[bool, Query(description="Unless the body says.")] = False,
    request_id: Annotated[str | None, Query(description="Unless the body says.", min_length=1, max_length=200)] = None,
) -> Submitted:
    """Queue a job or a group. The answer comes once it is on the agent's disk."""
    try:
        asked, files = await _read(request)
        async with submission.uploads(portal_of(request), files) as folder:
            hold = asked.hold if "hold" in asked.model_fields_set else hold
            job, warnings = await agent.call(
                lambda client: submission.submit(
                    client, asked.description, folder, hold=hold, request_id=asked.request_id or request_id
                )
            )
    except ValidationError as error:
        raise RequestValidationError([{**each, "loc": ("body", *each["loc"])} for each in error.errors()]) from None
    finally:
        await request.close()
    response.headers["Location"] = f"/api/v1/jobs/{job}"
    return Submitted(id=job, warnings=list(warnings))


async def _read(request: Request) -> tuple[Submission, list[UploadFile]]:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind == "application/json":
        return Submission.model_validate_json(await request.body()), []
    if kind != "multipart/form-data":
        # Whatever else it is called: `curl --data-binary` says that it sends a form.
        return Submission.model_validate({"description": await request.body()}), []
    form = await request.form()
    fields = {
        name: value if isinstance(value, str) else await value.read(BODY_LIMIT + 1)
        for name, value in form.items()
        if name not in ("files", "csrf")
    }
    if any(len(value) > BODY_LIMIT for value in fields.values()):
        raise TooLarge(f"a description may have {BODY_LIMIT:,} bytes; send its data as `files`")
    # A browser sends one empty part for a file input in which nothing was chosen.
    given = [each for each in form.getlist("files") if (each if isinstance(each, str) else each.filename)]
    files = [each for each in given if isinstance(each, UploadFile)]
    if len(files) < len(given):
        raise InvalidJob("each part named `files` needs a file name, as `curl -F files=@input.dat` gives it")
    return Submission.model_validate(fields), files
