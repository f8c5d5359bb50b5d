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
    "rdocx",
    "pypdfium2",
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
    """A cell's time on the clock."""
    cpu_seconds: PositiveFloat = 50
    """A cell's CPU time."""
    idle_seconds: PositiveFloat = 86_400
    """Idle time before a sleep. It defaults to 900 on Kubernetes and engines on other machines."""
    summary_seconds: PositiveFloat = 30
    """The time for an upload's summary."""
    recovery_seconds: PositiveFloat = 60
    """The time for a recovery. It does not cut short a sandbox's start."""
    quiet_seconds: PositiveFloat = 5
    """Time without a request before the variables are saved."""
    save_seconds: PositiveFloat = 30
    """The time to save or load the variables. One variable may take a third of it."""

    memory_bytes: Size = Field(ByteSize(512 * MIB), ge=192 * MIB)
    """The sandbox's memory, /outputs and /tmp included."""
    rollback_bytes: ByteSize = Field(ByteSize(128 * MIB), ge=0, le=1 << 50)
    """Further memory for the kernel's paused copy. 0 turns rollback off."""
    state_bytes: Size = Field(ByteSize(512 * MIB), ge=64 * KIB)
    """A saved state, of which /tmp may take half. The largest variables are left out, and named."""
    tasks: int = Field(64, ge=8)
    """Threads and processes, the supervisor and the paused copy included."""
    outputs_bytes: Size = ByteSize(256 * MIB)
    """The size of /outputs."""
    tmp_bytes: Size = ByteSize(64 * MIB)
    """The size of /tmp."""
    inodes: int = Field(4096, ge=16, le=100_000)
    """Files and folders, in each of /outputs and /tmp."""

    stdout_bytes: Size = Field(ByteSize(32 * KIB), ge=256)
    """A cell's stdout."""
    stderr_bytes: Size = Field(ByteSize(16 * KIB), ge=256)
    """A cell's stderr."""
    value_bytes: Size = Field(ByteSize(16 * KIB), ge=256)
    """A cell's value, and each display's text."""
    error_bytes: Size = Field(ByteSize(8 * KIB), ge=256)
    """A cell's error."""
    message_bytes: Size = Field(ByteSize(4 * MIB), ge=16 * KIB)
    """One message from the kernel. A larger one is dropped."""
    displays: PositiveInt = 20
    """The number of a cell's displays. The first and the last stay."""
    displays_bytes: Size = ByteSize(8 * MIB)
    """A cell's displays together."""
    image_pixels: PositiveInt = 25_000_000
    """One picture. A larger one is dropped."""

    artifact_bytes: Size = ByteSize(50 * MIB)
    """One artifact."""
    artifacts_bytes: Size = ByteSize(200 * MIB)
    """All artifacts together."""
    artifacts: PositiveInt = Field(100, le=10_000)
    """The number of artifacts."""

    input_bytes: Size = ByteSize(200 * MIB)
    """One input."""
    inputs_bytes: Size = ByteSize(1024 * MIB)
    """All inputs together. The `shared` folder may have as much again."""
    inputs: PositiveInt = 1000
    """The number of inputs. The `shared` folder may have as many again."""
    code_bytes: Size = ByteSize(MIB)
    """A cell's code."""


class Profile(Section):
    limits: Limits = Limits()

    requirements: FilePath | None = None
    """A requirements file to build the image from, in place of the default packages."""
    image: str | None = None
    """An image that is ready, in place of one that the gateway builds."""
    extra_packages: tuple[Annotated[str, AfterValidator(_package)], ...] = ()
    """Added to the default packages, or to those of `requirements`."""
    runtime: str | None = None
    """A Docker runtime or a Kubernetes RuntimeClass, such as `runsc`."""
    pool: int = Field(4, ge=0)
    """Warm sandboxes to keep. An embedded gateway keeps none unless this is set."""
    preload: tuple[Annotated[str, AfterValidator(_module)], ...] = DEFAULT_PRELOAD
    """Loaded early, and hidden until a cell imports them. It needs a pool, except on `gvisor`."""

    shared: DirectoryPath | None = None
    """A folder of reference data and modules, which every sandbox has at /shared."""
    instructions: str = Field("", max_length=4000)
    """Up to 4,000 characters that are added to the tool's description."""

    allow_processes: bool = False
    """Cells may fork and exec, within `tasks`."""
    allow_shell: bool = False
    """Cells get a shell. It needs `allow_processes`."""
    operations_only: bool = False
    """Only fixed operations run, and all code is denied."""
    save_variables: bool = True
    """Save the variables, so that they outlive a sleep and a restart of the gateway."""
    recover_variables: bool = False
    """After a loss of variables, try a recovery before the next cell."""

    redact: tuple[re.Pattern[str], ...] = ()
    """Further regular expressions to mask in output."""
    artifact_types: tuple[str, ...] = DEFAULT_ARTIFACT_TYPES
    """The media types that may be downloaded. `*` matches anything."""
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
