"""OpenVLA and OpenVLA-OFT, from their released folders, on stock timm and transformers."""
