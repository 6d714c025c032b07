"""What a toolchain's file cannot say. Each module has `find(definition, search) -> Supply | None`."""
