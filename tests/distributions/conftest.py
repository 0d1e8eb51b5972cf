from sizes import repeat  # noqa: F401
