"""The conventions of NRAO's nraorsync plugin. The engine sees only ordinary requests."""

from sluice_plugin.nraorsync.outputs import add_outputs, check_submit_file, output_names
from sluice_plugin.nraorsync.rescue import mark_inputs_arrived
from sluice_plugin.nraorsync.route import engine_url, is_nraorsync, path_of

__all__ = [
    "add_outputs",
    "check_submit_file",
    "engine_url",
    "is_nraorsync",
    "mark_inputs_arrived",
    "output_names",
    "path_of",
]
