"""Concurrent, chunked and verified file transfer over HTTP, WebDAV, SFTP and rsync."""

from sluice.api import probe, transfer, transfer_blocking
from sluice.config import load_settings
from sluice.config.schema import Settings
from sluice.errors import Kind, TransferError
from sluice.events import Event, FileDone, FileProgress, Progress, Retrying
from sluice.model import Download, Finding, Options, Probe, Request, Result, Upload

__all__ = [
    "Download",
    "Event",
    "FileDone",
    "FileProgress",
    "Finding",
    "Kind",
    "Options",
    "Probe",
    "Progress",
    "Request",
    "Result",
    "Retrying",
    "Settings",
    "TransferError",
    "Upload",
    "load_settings",
    "probe",
    "transfer",
    "transfer_blocking",
]
