"""The part of a repository that `lastword serve SOURCE...` and `lastword run` serve."""

from collections.abc import Mapping
from dataclasses import replace

from lastword.modelfiles.layout import Selected
from lastword.repository.scan import Scan


def narrowed(scans: Mapping[str, Scan], selection: Mapping[str, Selected]) -> dict[str, Scan]:
    """An empty selection stands for all."""
    if not selection:
        return dict(scans)
    return {name: _amended(scan, selection[name]) for name, scan in scans.items() if name in selection}


def _amended(scan: Scan, selected: Selected) -> Scan:
    config = replace(scan.config, aliases=tuple(dict.fromkeys((*scan.config.aliases, *selected.aliases))))
    if selected.versions:
        config = replace(
            config,
            specific_versions=selected.versions,
            latest_versions=None,
            default_version=None,
            has_version_policy=True,
        )
    return replace(scan, config=config)
