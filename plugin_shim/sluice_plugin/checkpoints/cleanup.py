"""The clean-up plugin. The access point calls it once for each file of an old checkpoint."""

import os
import sys

from sluice_plugin.checkpoints.manifest import manifest_path, read_manifest


def clean_up(directory: str, name: str, job_ad: str) -> int:
    """Returns the exit status.

    With a login for each file, a large checkpoint would outlast HTCondor's patience. So the call for its last
    file removes them all. HTCondor keeps the manifest, and tries again later, until that call has succeeded.
    """
    spool, number = os.path.dirname(job_ad), directory.rstrip("/").rpartition("/")[2]
    names = [
        *(
            read_manifest(manifest_path(spool, number))
            or read_manifest(manifest_path(spool, number, "FAILURE"))
        )
    ]
    if name in names[:-1]:
        return 0
    from sluice.errors import as_transfer_error
    from sluice_plugin.checkpoints.removal import remove_as_owner

    whole = name in names
    try:
        remove_as_owner(directory, names if whole else [name], whole, job_ad)
    except Exception as fault:
        print(f"sluice-plugin: cannot remove the checkpoint: {as_transfer_error(fault)}", file=sys.stderr)
        return 1
    return 0
