import asyncio

import pytest

from gateway.config import watch
from gateway.config.load import load_file
from tests.support import eventually


@pytest.fixture
async def watching(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    path, applied = tmp_path / "toolbooth.yaml", []
    path.write_text("servers: {a: {command: '${PROGRAM:-first}'}}")
    watcher = watch.watch(load_file(path), lambda new: applied.append(new.servers["a"].command), [])
    task = asyncio.create_task(watcher)
    yield path, applied
    task.cancel()


async def test_a_bad_edit_is_reported_and_changes_nothing(watching, caplog):
    path, applied = watching
    path.write_text("servers: {a: {comand: second}}")
    await eventually(lambda: "toolbooth.yaml:1: servers.a.comand" in caplog.text)
    path.unlink()
    await eventually(lambda: "no such file" in caplog.text)
    path.write_text("servers: {a: {command: third}}")
    assert await eventually(lambda: applied) == ["third"]


async def test_the_files_that_it_refers_to_are_watched_too(watching, caplog):
    path, applied = watching
    path.with_name(".env").write_text("PROGRAM=second")
    await eventually(lambda: applied == ["second"])
    path.write_text("servers: {a: {command: '${file:program}'}}")
    await eventually(lambda: "program cannot be read" in caplog.text)
    path.with_name("program").write_text("third")
    await eventually(lambda: applied == ["second", "third"])
    path.with_name("program").write_text("fourth")
    await eventually(lambda: applied == ["second", "third", "fourth"])


async def test_an_edit_that_the_gateway_fails_on_does_not_end_the_watch(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    path, applied, mistakes = tmp_path / "toolbooth.yaml", [], []

    def apply(config):
        applied.append(config.servers["a"].command)

    path.write_text("servers: {}")
    task = asyncio.create_task(watch.watch(load_file(path), apply, mistakes))
    path.write_text("servers: {b: {command: first}}")
    await eventually(lambda: mistakes == ["The gateway failed. Its log says why."])
    path.write_text("servers: {a: {command: second}}")
    assert await eventually(lambda: applied) == ["second"] and not mistakes
    task.cancel()
