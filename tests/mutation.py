import copy

from hypothesis import strategies as st

_SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-2, 70),
    st.sampled_from([2**63, 10**400]),
    st.floats(),
    st.text(max_size=3),
    st.sampled_from(["pad", "fit", "../x.bin", "cifar10", "list", "veri"]),
)
_VALUES = st.one_of(
    _SCALARS, st.lists(_SCALARS, max_size=4), st.dictionaries(st.text(max_size=2), _SCALARS, max_size=1)
)


@st.composite
def mutated(draw, table):
    """A copy of JSON-like data with one value replaced or removed, at any depth."""
    table = parent = copy.deepcopy(table)
    while True:
        key = draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
        if not (isinstance(parent[key], dict | list) and parent[key] and draw(st.integers(0, 4))):
            break
        parent = parent[key]
    if draw(st.integers(0, 5)):
        parent[key] = draw(_VALUES)
    else:
        del parent[key]
    return table
