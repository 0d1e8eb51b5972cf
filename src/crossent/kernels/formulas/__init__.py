"""What is computed. Each formula is written once, in the operations of the back ends' protocol."""
