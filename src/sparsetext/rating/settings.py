"""What raters are asked. These fields make the owner's form, its checks and what the database stores."""

import re

from pydantic import BaseModel, Field, field_validator
from pydantic_core import PydanticCustomError

from sparsetext.rating.items import MOST_PROMPTS, TYPICALITY, Task

_MOST = 1000


class Settings(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    task: Task = Field(default=TYPICALITY, title="Task")
    prompts: int = Field(default=100, ge=1, le=MOST_PROMPTS, title="Prompts")
    ratings_per_item: int = Field(default=5, ge=1, le=_MOST, title="Ratings per item")
    items_per_rater: int = Field(default=50, ge=1, le=_MOST, title="Items per rater")
    completion_code: str = Field(default="", max_length=100, title="A platform's completion code")
    return_url: str = Field(default="", max_length=1000, title="A platform's return address")

    @field_validator("return_url")
    @classmethod
    def _is_a_web_address(cls, url: str) -> str:
        if url and not re.fullmatch(r"(?i)https?://[^\s/]\S*", url):
            raise PydanticCustomError("url", "It must start with https:// and have no spaces")
        return url


FIELDS = Settings.model_json_schema()["properties"]
