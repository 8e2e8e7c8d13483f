"""Tiny models with edited files, pulled and loaded as the server does."""

from lastword.convert.pull import pull
from lastword.repository.assembly import Hardware, load_version
from lastword.repository.config import Config
from tests.support.encoders import write_json
from tests.support.tiny import write_checkpoint


def pulled(folder, files=None, write=write_checkpoint, **settings):
    """`files` are added to the checkpoint: a string as it is, and anything else as JSON."""
    source = write(folder.with_name(f".{folder.name}"), **settings)
    for name, content in (files or {}).items():
        write_json(source / name, content)
        if isinstance(content, str):
            (source / name).write_text(content)
    return pull(str(source), folder)


def loaded(version_folder, head_start=None, **config):
    """The model, for its first task."""
    hardware = Hardware("cpu", 1, None)
    return load_version(version_folder, Config(**config), hardware, head_start=head_start)[0][0]
