import sys

import pytest
import torch
from support import ROOT, assert_same

sys.path.append(str(ROOT / "bench"))
from race.gallery_cases import CASES, GALLERY


def test_each_example_has_a_case():
    assert sorted(path.stem for path in GALLERY.glob("*.*")) == sorted(CASES)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_pytorch(name):
    case = CASES[name]
    inputs = case.inputs(*case.small)
    expected = case.formula(lambda step: step, *map(torch.from_numpy, inputs))
    assert_same(case.session(inputs, threads=2)(), [expected.numpy()])
