"""A profile: the limits and permissions of one kind of conversation."""

import re
from typing import Annotated, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import (
    AfterValidator,
    ByteSize,
    DirectoryPath,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from kernelgateway.settings.broker import Egress, Source, Tool
from kernelgateway.settings.files import DEFAULT_ARTIFACT_TYPES
from kernelgateway.settings.policy import Policy
from kernelgateway.settings.section import Section

KIB = 1 << 10
MIB = 1 << 20

# A number of bytes, or text such as "512MiB".
Size = Annotated[ByteSize, Field(gt=0, le=1 << 50)]

# The libraries of most analyses, the commonest first.
DEFAULT_PRELOAD = (
    "seaborn",
    "scipy.stats",
    "openpyxl",
    "xlsxwriter",
    "python_calamine",
    "sklearn.linear_model",
    "sklearn.model_selection",
    "sklearn.cluster",
    "sklearn.ensemble",
    "statsmodels.formula.api",
    "statsmodels.api",
    "docx",
    "pyarrow.parquet",
)


def _module(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError('write a module\'s name as `import` takes it, such as "sklearn.svm"')
    return text


def _package(text: str) -> str:
    """In a form without spaces, which can never be read as an option or a path."""
    try:
        wanted = Requirement(text)
    except InvalidRequirement:
        wanted = None
    if wanted is None or wanted.url or wanted.marker:
        raise ValueError(
            'write a name and perhaps a version, such as "holidays" or "holidays==0.60"; '
            "for a URL, a file or a marker use requirements"
        )
    return str(wanted)


class Limits(Section):
    wall_seconds: PositiveFloat = 60
    cpu_seconds: PositiveFloat = 50
    idle_seconds: PositiveFloat = 86_400
    summary_seconds: PositiveFloat = 30
    recovery_seconds: PositiveFloat = 60
    quiet_seconds: PositiveFloat = 5
    save_seconds: PositiveFloat = 30

    memory_bytes: Size = Field(ByteSize(512 * MIB), ge=192 * MIB)
    rollback_bytes: ByteSize = Field(ByteSize(128 * MIB), ge=0, le=1 << 50)
    state_bytes: Size = Field(ByteSize(512 * MIB), ge=64 * KIB)
    tasks: int = Field(64, ge=8)
    outputs_bytes: Size = ByteSize(256 * MIB)
    tmp_bytes: Size = ByteSize(64 * MIB)
    inodes: int = Field(4096, ge=16, le=100_000)

    stdout_bytes: Size = Field(ByteSize(32 * KIB), ge=256)
    stderr_bytes: Size = Field(ByteSize(16 * KIB), ge=256)
    value_bytes: Size = Field(ByteSize(16 * KIB), ge=256)
    error_bytes: Size = Field(ByteSize(8 * KIB), ge=256)
    message_bytes: Size = Field(ByteSize(4 * MIB), ge=16 * KIB)
    displays: PositiveInt = 20
    displays_bytes: Size = ByteSize(8 * MIB)
    image_pixels: PositiveInt = 25_000_000

    artifact_bytes: Size = ByteSize(50 * MIB)
    artifacts_bytes: Size = ByteSize(200 * MIB)
    artifacts: PositiveInt = Field(100, le=10_000)

    input_bytes: Size = ByteSize(200 * MIB)
    inputs_bytes: Size = ByteSize(1024 * MIB)
    inputs: PositiveInt = 1000
    code_bytes: Size = ByteSize(MIB)


class Profile(Section):
    limits: Limits = Limits()

    # Another image: one built from these requirements, or one that is ready.
    requirements: FilePath | None = None
    image: str | None = None
    # Added to the default packages, or to those of `requirements`.
    extra_packages: tuple[Annotated[str, AfterValidator(_package)], ...] = ()
    runtime: str | None = None
    pool: int = Field(4, ge=0)
    # Loaded before a conversation comes, and hidden until a cell imports them.
    preload: tuple[Annotated[str, AfterValidator(_module)], ...] = DEFAULT_PRELOAD

    # Reference data and modules, which every sandbox has at /shared.
    shared: DirectoryPath | None = None
    # Added to the tool's description.
    instructions: str = Field("", max_length=4000)

    allow_processes: bool = False
    allow_shell: bool = False
    operations_only: bool = False
    save_variables: bool = True
    recover_variables: bool = False

    redact: tuple[re.Pattern[str], ...] = ()
    artifact_types: tuple[str, ...] = DEFAULT_ARTIFACT_TYPES
    policy: Policy = Policy()
    egress: Egress = Egress()
    tools: dict[str, Tool] = Field(default_factory=dict)
    sources: dict[str, Source] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.allow_shell and not self.allow_processes:
            raise ValueError("allow_shell needs allow_processes")
        if self.requirements and self.image:
            raise ValueError("give requirements or image, not both")
        if self.extra_packages and self.image:
            raise ValueError(
                "a ready image cannot take extra_packages: build them into it, with the "
                "Dockerfile's EXTRA_PACKAGES"
            )
        return self
