"""How the records of a topic are written."""

from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter, ValidationError, model_validator

from tailrace.topology.sections import ANY_CASE, Section

FieldPath = Annotated[str, Field(pattern=r'^[^"\\\x00-\x1f]{1,256}$', coerce_numbers_to_str=True)]
Scalar = bool | int | float | str
TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
TimeUnit = Literal["auto", "s", "ms", "us", "ns"]
RegistryFormat = Literal["avro", "protobuf", "json-schema"]
OutputFormat = Annotated[Literal["json", "avro"], ANY_CASE]

_FIELD_PATH: TypeAdapter[str] = TypeAdapter(FieldPath)


def can_be_named(name: str) -> bool:
    """Whether a topology could name a field that is called so."""
    try:
        return bool(_FIELD_PATH.validate_python(name))
    except ValidationError:
        return False


class InputFormat(Section):
    format: Annotated[Literal["json", RegistryFormat], ANY_CASE] = "json"
    """How the values are written. All but `json` need the `registry` block."""
    key_format: Annotated[Literal["text", RegistryFormat], ANY_CASE] = "text"
    """How the keys are written. With `text`, a key's bytes are the id."""
    key_field: FieldPath | None = None
    """The field of a decoded key that is the id. Default: the whole key."""

    @model_validator(mode="after")
    def _check_key_field(self) -> Self:
        if self.key_field and self.key_format == "text":
            raise ValueError("key_field needs a key_format, since a text key has no fields")
        return self

    @property
    def uses_registry(self) -> bool:
        return self.format != "json" or self.key_format != "text"
