import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata

from pycrust.selection.trust.ranks import places


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), min_size=1))
def test_ranks_within_classes_match_scipy(pairs):
    codes, values = np.array(pairs).T
    values = values.astype(np.float64)
    for code in set(codes):
        own = codes == code
        assert np.array_equal(places(values, codes)[own], rankdata(-values[own], "ordinal") - 1)
