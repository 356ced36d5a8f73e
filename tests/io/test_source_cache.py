import functools
from unittest import mock

import pytest

from helpers.io import SourceCache


def test_source_cache_evicts_least_recently_used_entry():
    decode_source = mock.Mock(side_effect=lambda load_content: load_content())
    cache = SourceCache(decode_source, lambda _: 0.6)
    assert [cache.load_value(functools.partial(str, key)) for key in "abacab"] == list("abacab")
    assert [call.args[0]() for call in decode_source.call_args_list] == list("abcb")


def test_source_cache_retries_after_error():
    cache = SourceCache(mock.Mock(side_effect=[OSError, "value"]), lambda _: 0)
    with pytest.raises(OSError):
        cache.load_value(bytes)
    assert cache.load_value(bytes) == "value"
