import os
import re

import pytest

from gql_server.base import workspace as workspace_module
from gql_server.base.errors import ToolError
from gql_server.base.workspace import Workspace
from gql_server.engine.tools.files import file_tools


@pytest.fixture
def app(tmp_path):
    for name in ("root/app", "root/app-secrets", "outside"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").write_text(name)
    return tmp_path / "root/app"


def tools(root, *paths):
    made = {tool.spec.name: tool for tool in file_tools(Workspace([root], list(map(str, paths))), 200)}

    async def call(name, **arguments):
        return (await made[name].call(arguments, None)).value

    return call


@pytest.fixture
def use(app):
    return tools(app.parent, app)


async def test_write_read_and_list(use, app):
    await use("write_file", path="new/deep/é.txt", content="a longer text")
    await use("write_file", path=str(app / "new/deep/é.txt"), content="one\r\n😀")
    assert (app / "new/deep/é.txt").read_bytes() == "one\r\n😀".encode()
    (app / "link").symlink_to("new/deep")
    assert await use("read_file", path="link/../deep/é.txt") == "one\r\n😀"
    assert await use("list_files") == "file\nlink\nnew/"


@pytest.mark.parametrize(
    "path",
    [
        "../app-secrets/file",
        "{root}/app-secrets/file",
        "../../outside/file",
        "to-file",
        "to-directory/file",
        "dangling",
        "to-directory/new/file",
        "missing/../../app-secrets/file",
        "..",
    ],
)
async def test_nothing_gets_out(use, app, tmp_path, path):
    (app / "to-file").symlink_to(tmp_path / "outside/file")
    (app / "to-directory").symlink_to(tmp_path / "outside")
    (app / "dangling").symlink_to(tmp_path / "outside/new")
    for name in ("read_file", "write_file", "list_files"):
        with pytest.raises(ToolError, match="outside the session's accessible paths"):
            await use(name, path=path.format(root=app.parent), content="changed")
    assert [path.read_text() for path in (tmp_path / "outside").iterdir()] == ["outside"]


@pytest.mark.parametrize(("swapped", "target"), [("sub", "outside"), ("sub/file", "outside/file")])
@pytest.mark.parametrize("name", ["read_file", "write_file"])
async def test_a_link_swapped_in_after_the_check(use, app, tmp_path, monkeypatch, name, swapped, target):
    await use("write_file", path="sub/file", content="inside")
    locate = workspace_module.Workspace._locate

    def locate_then_swap(self, path):
        found = locate(self, path)
        (app / swapped).rename(app / "moved")
        (app / swapped).symlink_to(tmp_path / target)
        return found

    monkeypatch.setattr(workspace_module.Workspace, "_locate", locate_then_swap)
    with pytest.raises(ToolError):
        await use(name, path="sub/file", content="changed")
    assert (tmp_path / "outside/file").read_text() == "outside"


async def test_a_grant_ends_when_it_leaves_the_roots_or_becomes_a_link(app, tmp_path):
    (app.parent / "link").symlink_to("app-secrets")
    for use in (tools(tmp_path / "outside", app), tools(app.parent, app.parent / "link"), tools(app.parent)):
        with pytest.raises(ToolError, match="no accessible paths"):
            await use("read_file", path="file")


async def test_a_grant_of_one_file(app):
    use = tools(app.parent, app / "file")
    assert await use("read_file", path="file") == "root/app"
    with pytest.raises(ToolError, match="outside"):
        await use("write_file", path="other", content="")


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("read_file", {"path": "fifo"}, "not a regular file"),
        ("write_file", {"path": "fifo", "content": ""}, "No such device"),
        ("read_file", {"path": "."}, "not a regular file"),
        ("read_file", {"path": "missing"}, "No such file"),
        ("read_file", {"path": "loop"}, "symbolic links"),
        ("read_file", {"path": "a\x00b"}, "not allowed"),
        ("read_file", {"path": "utf-16"}, "not UTF-8"),
        ("read_file", {"path": 3}, "path: Input should be a valid string"),
        ("write_file", {"path": "file"}, "content: Field required"),
        ("list_files", {"path": "file"}, "Not a directory"),
    ],
)
async def test_errors_name_the_cause(use, app, name, arguments, cause):
    os.mkfifo(app / "fifo")
    (app / "loop").symlink_to("loop")
    (app / "utf-16").write_text("text", encoding="utf-16")
    with pytest.raises(ToolError, match=cause):
        await use(name, **arguments)


async def pages(use, name, path):
    offset = 0
    while more := re.search(r"\n\[.*offset (\d+)\.\]$", page := await use(name, path=path, offset=offset)):
        yield page[: more.start()]
        offset = int(more[1])
    yield page


async def test_long_files_and_listings_come_in_pages(use, app):
    text = "é😀x\r\n" * 100
    (app / "file").write_text(text, encoding="utf-8-sig")
    assert "".join([page async for page in pages(use, "read_file", "file")]) == text
    os.truncate(app / "file", 2**40)
    assert f"has {2**40} bytes" in await use("read_file", path="file")
    names = [f"a{number:03}" for number in range(100)]
    for name in names:
        (app / name).touch()
    assert "\n".join([page async for page in pages(use, "list_files", ".")]).split() == [*names, "file"]
