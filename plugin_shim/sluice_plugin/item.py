"""What one ad asks of the engine."""

from dataclasses import dataclass

from sluice import Request, TransferError
from sluice_plugin.ads.input_file import FileAd


@dataclass(frozen=True, slots=True)
class Item:
    """Its requests are reported together, in one result ad."""

    ad: FileAd
    requests: tuple[Request, ...] = ()
    error: TransferError | None = None  # the ad fails with this, even if its requests succeed
    notes: tuple[str, ...] = ()
