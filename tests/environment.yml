# The Python of the tests. conda-forge's PyTorch for CPUs is a fraction of the size of PyPI's.
name: autotune-tests
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - pip
  - pytorch-cpu=2.13
