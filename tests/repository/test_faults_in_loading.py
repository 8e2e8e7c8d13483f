"""What goes wrong around a load is that model's load error, and leaves nothing running."""

import asyncio
import errno
import os
import shutil
import threading

import pytest

from lastword.convert.pull import pull
from lastword.hosting.runner import Runner, Supervision
from lastword.hosting.worker import TimeSlicer
from lastword.repository import reconciler, repository
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.catalog import Catalog
from lastword.repository.repository import Policy, Repository
from tests.support.scripted_server import write_config
from tests.support.tiny import write_checkpoint


@pytest.fixture
def folder(tmp_path):
    """Of a version with two engines."""
    write_config(tmp_path / "repository/model", pooling="mean")
    return pull(str(write_checkpoint(tmp_path / "source")), tmp_path / "repository/model")


def load(folder, config, draft=None):
    return load_version(folder, config, Hardware("cpu", 1, None), draft=draft)


def failure_at_start_up(root, monkeypatch, load=load):
    """The model's load error, once every engine that was started has stopped."""
    engines = []

    class Watched(repository.Runner):
        def __init__(self, *arguments):
            before = set(threading.enumerate())
            super().__init__(*arguments)
            engines.extend(set(threading.enumerate()) - before)

    async def start_up():
        catalog = Catalog(loads_on_demand=False)
        policy = Policy(root, {}, "none", ("*",), 1, None, offline=True)
        await Repository(policy, catalog, load, Supervision(TimeSlicer(), 60, list)).start_up()
        await asyncio.gather(*(version.stop() for version in list(catalog.retiring)))
        for engine in engines:
            await asyncio.to_thread(engine.join, 30)
            assert not engine.is_alive()
        assert not catalog.entries["model"].versions
        assert not catalog.entries["model"].is_loading
        return catalog.entries["model"].load_error

    monkeypatch.setattr(repository, "Runner", Watched)
    return asyncio.run(start_up())


def fail(*arguments, **options):
    raise OSError(errno.EIO, "the disk failed")


def test_a_folder_that_cannot_be_scanned_after_the_load(folder, monkeypatch):
    monkeypatch.setattr(reconciler, "stamp_of", fail)
    assert "the disk failed" in failure_at_start_up(folder.parents[1], monkeypatch)


def test_a_second_engine_that_cannot_start(folder, monkeypatch):
    starts = iter([Runner.__init__, fail])
    monkeypatch.setattr(Runner, "__init__", lambda *arguments: next(starts)(*arguments))
    assert "the disk failed" in failure_at_start_up(folder.parents[1], monkeypatch)


def test_a_build_that_cannot_start(tmp_path, monkeypatch):
    write_config(tmp_path / "model", source="owner/model")
    monkeypatch.setattr(asyncio, "create_subprocess_exec", fail)
    assert "the disk failed" in failure_at_start_up(tmp_path, monkeypatch)


def test_a_model_folder_that_cannot_be_looked_at(tmp_path, monkeypatch):
    (tmp_path / "model").symlink_to("model")
    assert "symbolic links" in failure_at_start_up(tmp_path, monkeypatch)


def overwrite_as_cp_p_does(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # some file systems have a coarse clock
        path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_as_rsync_does(path):
    overwrite_as_cp_p_does(shutil.copy2(path, path.with_name(".new")))
    path.with_name(".new").replace(path)


@pytest.mark.parametrize(
    "change", [overwrite_as_cp_p_does, replace_as_rsync_does, lambda path: os.truncate(path, 9)]
)
@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_file_that_changes_during_the_load(folder, monkeypatch, change, is_read_first):
    def load_while_copying(*arguments, draft):
        engines = load(*arguments) if is_read_first else None
        change(folder / "model.onnx.data")
        return engines or load(*arguments)

    failure = failure_at_start_up(folder.parents[1], monkeypatch, load_while_copying)
    assert "changed while it was being loaded" in failure
