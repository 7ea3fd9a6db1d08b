"""The ranges of options that several models have."""

from typing import Annotated

from annotated_types import Ge, Interval

Width = Annotated[int, Ge(1)]
DropoutRate = Annotated[float, Interval(ge=0, lt=1)]
