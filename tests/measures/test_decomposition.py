import numpy as np

import crossent


def test_a_decomposition_prints_and_converts():
    split = crossent.decompose({"rain": 0.5, "sun": 0.5}, {"sun": 0.1, "rain": 0.9}, base=2)
    assert "Cross-entropy 1.737 = entropy 1 + KL 0.737 bits." in str(split)
    assert "sun" in split._repr_html_()
    plain = split.to_dict()
    assert (plain["unit"], plain["outcomes"], plain["q"]) == ("bits", ["rain", "sun"], [0.9, 0.1])
    assert "over 2 distributions" in str(crossent.decompose(np.eye(2), [0.5, 0.5]))
