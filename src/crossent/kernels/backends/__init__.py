"""How a formula is computed: on whole arrays, on Python floats, or compiled for a CPU or a GPU."""
