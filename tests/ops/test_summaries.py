import numpy as np
import torch

from sparsetext.ops.backends import backend_for
from tests import truth


def test_summaries_match_float64(backend):
    p = torch.randn(7, 9001).relu() / 3600
    wide = p.cpu().numpy().astype(np.float64)
    peak, squares, support = backend_for(p).summaries(p)
    assert peak.tolist() == wide.max(-1).tolist()
    assert support.tolist() == np.count_nonzero(wide, axis=-1).tolist()
    truth.assert_near(squares, (wide**2).sum(-1), 1e-9)
