import itertools

from hypothesis import given
from hypothesis import strategies as st

from toolbay_agent.text.alignment import align

ITEMS = st.lists(st.sampled_from(["a", "b", "c", "word", " ", "'"]), max_size=20)


@given(ITEMS, ITEMS)
def test_pairs_are_equal_items_in_order(old, new):
    pairs = align(old, new)
    assert all(old[at] == new[new_at] for at, new_at in pairs)
    assert all(a < c and b < d for (a, b), (c, d) in itertools.pairwise(pairs))


@given(ITEMS)
def test_all_that_lies_between_two_changes_is_paired(middle):
    pairs = align(["x", *middle, "y"], ["new", "new", *middle])
    assert pairs == [(at + 1, at + 2) for at in range(len(middle))]
