"""Users' files, as records and as token examples."""
