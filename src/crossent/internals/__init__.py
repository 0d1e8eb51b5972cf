"""Every use of another library's private parts, in one module for each library.

A new release of that library may change them, so `tests/internals/` checks each one.
"""
