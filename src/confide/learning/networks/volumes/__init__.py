"""A 3D ResNet-18 (He et al. 2015)."""
