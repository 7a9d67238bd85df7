"""File extensions and the readers that they imply."""

from pathlib import PurePath

SPREADSHEET_SUFFIXES = (".xls", ".xlsx", ".xlsm")
READER_BY_SUFFIX = {".edf": "edf", ".bdf": "edf", ".hea": "wfdb", ".ts": "ucr", ".arff": "ucr"}
READER_BY_SUFFIX |= {".svc": "svc"}
READER_BY_SUFFIX |= dict.fromkeys((".npy", ".npz", ".mat", ".h5", ".hdf5"), "array")
READER_BY_SUFFIX |= dict.fromkeys((".vhdr", ".set", ".fif", ".gdf"), "mne")


def infer_reader(file_name: str) -> str | None:
    """Return the reader for the extension of `file_name`, or None for a table or an unknown format."""
    return READER_BY_SUFFIX.get(PurePath(file_name.lower().replace(".fif.gz", ".fif")).suffix)


def get_bids_suffix(path: PurePath) -> str:
    """Return the modality of a BIDS file name, such as "eeg" for sub-01_task-rest_eeg.vhdr."""
    return path.name.partition(".")[0].rpartition("_")[2]
