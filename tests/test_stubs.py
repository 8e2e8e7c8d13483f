import subprocess

from tests.support.smollm import ROOT


def test_the_committed_stubs_match_the_protos(tmp_path):
    subprocess.run(
        ["make", "--silent", "--old-file=.venv/installed-dev", "stubs", f"STUBS={tmp_path}"],
        cwd=ROOT,
        check=True,
    )
    fresh, committed = (
        {
            path.relative_to(folder): path.read_bytes()
            for path in (*folder.glob("lastword/**/*_pb2*.py*"), folder / "lastword/rpc/protos.binpb")
            if path.suffix != ".pyc"
        }
        for folder in (tmp_path, ROOT / "server")
    )
    assert fresh
    assert fresh == committed, "run `make stubs`"
