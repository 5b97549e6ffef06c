"""The settings of `c.Proxlab` in nbgrader_config.py."""

import sys
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

MB = 2**20
TOKEN_VARIABLE = "PROXLAB_TOKEN"  # of the environment: the token is never a setting
NO_CUTOFF = sys.float_info.max  # unlike None and infinity, its repr is valid in a configuration file
Seconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(gt=0)]


class Limits(Struct, kw_only=True):
    """Resource limits on student code. They are the only settings that the sandbox receives."""

    step_seconds: Seconds = 4
    notebook_seconds: Seconds = 30
    memory_mb: Count = 1024
    disk_mb: Count = 100
    output_mb: Count = 25
    result_mb: Count = 32
    nesting: Count = 30


class Settings(Limits, kw_only=True, forbid_unknown_fields=True):
    """All settings of `c.Proxlab`, including the limits."""

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None  # only checks need one
    late_percent_per_day: Annotated[float, Meta(ge=0, le=100)] = 0
    late_grace_minutes: Annotated[float, Meta(ge=0)] = 0
    late_cutoff_days: Annotated[float, Meta(ge=0)] = NO_CUTOFF
    file_mb: Count = 100
    download_mb: Count = 10_000
    unconfined: bool = False
    assignments_without_hints: list[str] = []  # their self-checks name no mistake
    practice_attempts: Count = 3  # of each student in each assignment
    earlier_courses: list[str] = []  # directories whose submissions are searched for copies too
    readable_paths: list[str] = []  # data outside the assignment that student code may read

    @property
    def limits(self) -> Limits:
        return Limits(**{name: value for name, value in asdict(self).items() if name in Limits.__struct_fields__})
