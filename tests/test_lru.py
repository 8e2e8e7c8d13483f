from lastword.core.lru import Lru


def test_the_least_recently_used_entries_go_once_the_bytes_are_spent():
    cache, made = Lru(10_000, len), []
    for key in "abacab":
        assert cache.get(key, lambda key=key: made.append(key) or key * 4000) == key * 4000
    assert made == ["a", "b", "c", "b"]
