"""The validator behind `PtxModule.validate`, which `_validator` runs."""
