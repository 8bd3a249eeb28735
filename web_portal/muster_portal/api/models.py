"""The bases of the models of requests and answers."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Answer(BaseModel):
    """It can be filled from the agent's message of the same shape, with `model_validate`."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


RequestId = Annotated[
    str | None,
    Field(min_length=1, max_length=200, description="Any text of yours. A repeat with the same one makes nothing new."),
]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)
