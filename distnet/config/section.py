"""The base of the groups of settings whose keys are fixed."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings that cannot be changed once it is valid."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
