import pytest

from gateway.config.variables import Variables


def test_a_nul_inside_a_reference_is_named_as_one(tmp_path):
    with pytest.raises(ValueError, match="NUL"):
        Variables({}, tmp_path).expand("${file:a\0b}")
