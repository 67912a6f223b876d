"""convtune in PyTorch. The modules of this folder are private; docs/architecture.md says how they fit."""
