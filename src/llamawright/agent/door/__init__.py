"""The door: this package writes its table and keeps it running. The program is `llamawright.door`."""
