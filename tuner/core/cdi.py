"""The Container Device Interface's name for NVIDIA's cards, which a spec uses for every runtime."""

CDI_GPU = "nvidia.com/gpu="
