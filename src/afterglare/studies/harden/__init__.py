"""`harden`: EDPA's own defence, which fine-tunes a policy's image encoder against patches."""
