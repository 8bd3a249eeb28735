"""Reading images from a registry."""

import base64
import json
import tarfile

import httpx
import pytest
from oras.defaults import registry as docker_hub

from jdl import images
from jss.staging import urls
from jss.staging.urls.registry import Registry
from muster.errors import MusterError, NotAllowed
from tests.support.registry import digest_of, registry_server


@pytest.fixture
def registry(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/file").write_text("content")
    with registry_server() as registry:
        image, digest = registry.push("lab/tool:latest", tmp_path / "root", "arm64")
        registry.tag, registry.pinned = images.reference(image), images.reference(f"{image}@{digest}")
        yield registry


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("docker://ubuntu", ("", "ubuntu", "")),
        ("docker://lab/tool:1.2", ("", "lab/tool", "1.2")),
        ("docker://my.tool:5000", ("", "my.tool", "5000")),
        ("docker://localhost/a", ("localhost", "a", "")),
        ("oras://r.example:5000/a/b/c:V_1", ("r.example:5000", "a/b/c", "V_1")),
    ],
)
def test_a_reference_has_a_registry_only_if_its_first_part_is_a_host(text, parts):
    assert (reference := images.reference(text))[1:4] == parts and str(reference) == text


@pytest.mark.parametrize("states_digests", [True, False])
def test_a_tag_is_looked_up_without_pulling(registry, states_digests):
    registry.states_digests = states_digests
    assert urls.digest_of(registry.tag._replace(tag=""), False) == registry.pinned.digest
    assert any(method == "GET" and "manifests" in path for method, path, _ in registry.requests) != states_digests


def test_an_archive_has_all_that_its_index_leads_to(registry, tmp_path):
    urls.pull(registry.pinned, "aarch64", False, tmp_path / "image")
    with tarfile.open(tmp_path / "image") as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    blobs = {digest_of(content): content for name, content in files.items() if digest_of(content)[7:] in name}
    manifest = json.loads(blobs.pop(json.loads(files["index.json"])["manifests"][0]["digest"]))
    assert blobs.keys() == {manifest["config"]["digest"], manifest["layers"][0]["digest"]}


def test_what_cannot_be_had_is_named(registry, tmp_path):
    with pytest.raises(MusterError, match="has no such image; check its name and its tag"):
        urls.digest_of(registry.tag._replace(tag="2"), False)
    with pytest.raises(MusterError, match="it has no version for ppc64le"):
        urls.pull(registry.pinned, "ppc64le", False, tmp_path / "image")
    layer = next(digest for digest, (_, kind) in registry.blobs.items() if ".layer." in kind)
    registry.blobs[layer] = b"other", "text/plain"
    with pytest.raises(MusterError, match="does not have its digest"):
        urls.pull(registry.pinned, "aarch64", False, tmp_path / "image")


def test_a_private_image_needs_the_users_login(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    registry.login = "me:secret"
    with pytest.raises(MusterError, match=r"or it is private; .* `apptainer registry login`"):
        urls.digest_of(registry.tag, False)
    (tmp_path / ".docker").mkdir()
    logins = {"auths": {registry.address: {"auth": base64.b64encode(b"me:secret").decode()}}}
    (tmp_path / ".docker/config.json").write_text(json.dumps(logins))
    assert urls.digest_of(registry.tag, False) == registry.pinned.digest


def test_a_stranger_reaches_no_private_registry(registry):
    with pytest.raises(NotAllowed):
        urls.digest_of(registry.tag, True)
    assert not registry.requests


@pytest.mark.parametrize("host", ["", f"{docker_hub.index_name}/", f"{docker_hub.index_hostname}/"])
@pytest.mark.parametrize(("name", "repository"), [("ubuntu", "library/ubuntu"), ("lab/tool", "lab/tool")])
def test_docker_hub_is_asked_at_its_own_host_with_the_login_that_docker_stored(
    host, name, repository, tmp_path, monkeypatch
):
    def answer(_, method, url, authorization):
        asked.append((url, authorization))
        return httpx.Response(200 if authorization else 401, headers={"Docker-Content-Digest": digest_of(b"")})

    asked = []
    monkeypatch.setattr(Registry, "_request", answer)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text(json.dumps({"auths": {docker_hub.index_server: {"auth": "mine"}}}))
    assert urls.digest_of(images.reference(f"docker://{host}{name}:1"), False) == digest_of(b"")
    url = f"https://{docker_hub.default_v2_registry['host']}/v2/{repository}/manifests/1"
    assert asked == [(url, ""), (url, "Basic mine")]
