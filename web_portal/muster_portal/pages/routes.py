"""The address of each page, and of the files that pages load. None of them asks an agent anything."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from muster_portal.access.auth import login_csrf, session_of, to_login_from

_HERE = Path(__file__).parent
_EXAMPLES = {"Command": "command.jdl", "MPI": "mpi.jdl", "Sweep": "sweep.jdl", "DAG": "dag.jdl"}
# Not left to the host's table of types: a browser refuses a module that comes as anything else.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STATIC = {path.name: path for path in (_HERE / "static").iterdir() if path.suffix in _MEDIA_TYPES}
_TEMPLATES = Environment(
    loader=FileSystemLoader(_HERE / "templates"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)

router = APIRouter(include_in_schema=False)


def _page(request: Request, page: str, **values: object) -> Response:
    """A template and the script of the same name, for someone who is logged in."""
    if not (session := session_of(request)):
        return to_login_from(request)
    return HTMLResponse(_TEMPLATES.get_template(f"{page}.html").render(page=page, session=session, **values))


@router.get("/login")
def login(request: Request, error: str = "") -> Response:
    if session_of(request):
        return RedirectResponse("/", 303)
    csrf = login_csrf(request, Response())
    response = HTMLResponse(_TEMPLATES.get_template("login.html").render(session=None, error=error, csrf=csrf))
    login_csrf(request, response)  # Now that there is a response to carry the cookie.
    return response


@router.get("/")
def jobs(request: Request) -> Response:
    return _page(request, "jobs")


@router.get("/jobs/{id}")
def job(request: Request, id: str) -> Response:
    return _page(request, "job", id=id)


@router.get("/submit")
def submit(request: Request) -> Response:
    examples = {title: (_HERE / "examples" / name).read_text() for title, name in _EXAMPLES.items()}
    return _page(request, "submit", examples=examples)


@router.get("/grid")
def grid(request: Request) -> Response:
    return _page(request, "grid")


@router.get("/account")
def account(request: Request) -> Response:
    return _page(request, "account")


@router.get("/static/{name}")
def static(name: str) -> Response:
    if not (path := _STATIC.get(name)):
        raise HTTPException(404, "the pages have no such file")
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])
