import pytest

from marltui.config.sections.sharing import block_of_each, parse_sharing, sharing_by_group
from marltui.errors import UsageError


@pytest.mark.parametrize(
    ("text", "blocks"),
    [("on", (0, 0, 0)), ("off", (0, 1, 2)), ("b/c,a", (0, 1, 0)), ("a,b,c", (0, 0, 0))],
)
def test_sharing_is_a_partition(text, blocks):
    assert block_of_each(parse_sharing(text), ["a", "b", "c"]) == blocks


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("of", "on, off, auto, or blocks"),
        ("a//b,c", "on, off, auto, or blocks"),
        ("a/b", "leaves out c"),
        ("a,b/b,c", "names b more than once"),
        ("a,b/c,z", "unknown agent 'z'"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        block_of_each(parse_sharing(text), ["a", "b", "c"])


def test_a_mapping_shares_the_groups_that_it_omits():
    assert sharing_by_group({"prey": False}, ["prey", "wolves"]) == {"prey": False, "wolves": True}
    with pytest.raises(UsageError, match="Did you mean prey"):
        sharing_by_group({"pray": False}, ["prey", "wolves"])
