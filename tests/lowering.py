import jax


def assert_lowers(function, *arguments):
    """For CUDA and TPU, with no double precision and no call back to the host."""
    module = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(
        *arguments
    ).mlir_module()
    operations = [
        line.partition(" loc(")[0] for line in module.splitlines() if "stablehlo." in line
    ]
    assert operations
    assert [line for line in operations if "f64" in line or "custom_call" in line] == []
    return module
