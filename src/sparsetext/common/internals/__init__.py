"""Every use of another library's private or undocumented names. `tests/test_internals.py` says when one moves."""
