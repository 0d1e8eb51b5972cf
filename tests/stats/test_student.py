import pytest
from scipy import stats

from crossent.stats.student import student_quantile


@pytest.mark.parametrize("tail", [0.1, 0.025, 1e-3, 1e-7])
def test_the_quantile_is_students_for_any_degrees_of_freedom(tail):
    for degrees in [1, 1.01, 1.5, 1.999, 2, 3.3, 7.5, 30, 250.5, 999, 1000, 10**6]:
        assert stats.t.sf(student_quantile(degrees, tail), degrees) == pytest.approx(tail, rel=1e-8)
