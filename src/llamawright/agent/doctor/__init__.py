"""What is costing a machine speed or safety. `patient` looks, and `faults` decides."""
