"""What is costing a machine speed or safety. `inspection` looks, and `faults` decides."""
