"""Next-token figures move with the support, so decoders are compared only where they keep as many tokens."""

import math
from collections.abc import Mapping

TOLERANCE = 0.05  # settings that were matched on one text drift by a few percent on another


def is_near(support: float, other: float) -> bool:
    return abs(math.log(support / other)) <= math.log1p(TOLERANCE)


def equal_group(supports: Mapping[str, float], baseline: str) -> list[str]:
    """The rows at the baseline's support or, if it stands alone, the most that share one."""
    centres = supports[baseline], *supports.values()
    own, *others = ([name for name, support in supports.items() if is_near(support, centre)] for centre in centres)
    return own if own[1:] else max(own, *others, key=len)
