"""The same methods in PyTorch, on timm and torchvision, for the speed benchmark alone."""
