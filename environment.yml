# The direct requirements of ./run's environment. `./run --lock` resolves them to the exact versions in locks/.
name: harness
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  # The reference forest, and R's own metrics to compare ours with.
  - r-base
  - r-randomforestsrc=3.6.0  # the version whose results the tests record
  - r-survival
  - r-pec
  - rpy2=3.6
  - libopenblas  # rpy2 links to it, even where PyTorch brings another BLAS
  - r-ranger  # a peer in benchmarks/
  # pyproject.toml lists the Python libraries.
  - pip:
      - --editable=.[cluster,dev,docs]
