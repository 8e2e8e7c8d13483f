"""Picks the file whose digest is begun before the server's modules are imported."""

from contextlib import suppress

from lastword.app.options import Options
from lastword.modelfiles.digests import HeadStart
from lastword.modelfiles.layout import versions_in


def begin_hashing(options: Options) -> HeadStart | None:
    """The largest file of the newest versions that start-up may load. A wrong guess costs only its work."""
    root, names = options.root, options.startup_models
    if "*" in names and options.selection:
        names = tuple(options.selection)
    with suppress(OSError):  # the load will say what is wrong
        models = root.glob("[!.]*/") if "*" in names else (root / name for name in names)
        newest = (model / str(number) for model in models for number in versions_in(model)[-1:])
        if files := [path for version in newest for path in version.iterdir() if path.is_file()]:
            return HeadStart(max(files, key=lambda path: path.stat().st_size))
    return None
