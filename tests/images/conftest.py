import functools

import pytest

from tests.support.pictures import FAMILIES, model_that_sees, seeing_files, write_files


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    @functools.cache
    def seeing(family):
        folder = write_files(tmp_path_factory.mktemp(family), seeing_files(family))
        return model_that_sees(folder, FAMILIES[family].template)

    return seeing
