"""Sharing artifacts: packs, exports, withdrawal, and merging the stores of several teams."""
