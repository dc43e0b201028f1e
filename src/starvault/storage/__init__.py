"""Where files are kept: the landing folder, the archive and the folder of refused files."""
