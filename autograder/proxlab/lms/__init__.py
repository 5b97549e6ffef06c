"""Downloads from learning platforms and uploads to them, with one module per platform behind `base.Platform`."""
