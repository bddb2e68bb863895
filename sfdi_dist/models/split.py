"""Who a model was trained and validated on: by name in a run, and by digest in a model folder, which gets shared."""

import hmac
from collections.abc import Collection, Iterable
from typing import Literal, Self

from pydantic import BaseModel

from sfdi_dist.study.names import name_key

Role = Literal["training", "validation", "unseen", "unknown"]
_DIGEST_LENGTH = 32  # hexadecimal digits


class Split(BaseModel):
    """The patients' names on each side."""

    training: list[str]
    validation: list[str]


def _salted(salt: str, texts: Iterable[str]) -> set[str]:
    return {hmac.digest(salt.encode(), text.encode(), "sha256").hex()[:_DIGEST_LENGTH] for text in texts}


def _salted_patients(salt: str, names: Iterable[str]) -> set[str]:
    """Names that differ only in Unicode form, stray spaces or case are one patient's."""
    return _salted(salt, (name_key(name) for name in names))


class DigestedSplit(BaseModel):
    """Salted digests, by which a model recognises its own patients and scans without naming them."""

    salt: str
    training: list[str]
    """A digest for each training patient."""
    validation: list[str]
    """A digest for each validation patient."""
    training_scans: list[str]
    """Digests of what the training scans hold. A model of format 1 has none."""
    validation_scans: list[str]
    """The same of the validation scans."""

    @classmethod
    def of(
        cls, names: Split, salt: str, training_scans: Iterable[str] = (), validation_scans: Iterable[str] = ()
    ) -> Self:
        """Digest the patients' names, and the digests of content that `Scan.digests` gave for their scans."""
        return cls(
            salt=salt,
            training=sorted(_salted_patients(salt, names.training)),
            validation=sorted(_salted_patients(salt, names.validation)),
            training_scans=sorted(_salted(salt, training_scans)),
            validation_scans=sorted(_salted(salt, validation_scans)),
        )

    def role_of(self, patient: str | None, digests: Collection[str]) -> Role:
        """The side on which this patient or this scan's content lies. Training counts before validation."""
        own = _salted(self.salt, digests)
        if patient is not None:
            own |= _salted_patients(self.salt, [patient])
        if own.intersection(self.training + self.training_scans):
            return "training"
        if own.intersection(self.validation + self.validation_scans):
            return "validation"
        return "unknown" if patient is None else "unseen"
