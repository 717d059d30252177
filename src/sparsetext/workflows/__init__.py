"""Jobs that join several others."""
