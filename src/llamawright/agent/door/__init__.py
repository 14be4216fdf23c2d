"""The door: this writes its table and keeps it running. The program is `llamawright.door`."""
