"""What the property tests share. They are derandomised, so a failure always repeats."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def soup(*pieces, longest=20):
    """Text made of a grammar's own pieces, which gets further into a parser than noise does."""
    return st.lists(st.sampled_from(pieces), max_size=longest).map("".join)
