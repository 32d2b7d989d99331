"""The PyTorch backend. Every `import torch` loads this, so it stands outside `stretto`."""

# Before any module here starts to load, since torch's import ends by calling one of them.
import torch  # noqa: F401
