# What `./run --models` adds to environment.yml: the models of `harness benchmark`, in CPU builds.
# For a GPU, use `pip install ".[models-gpu,deep]"` instead.
channels:
  - conda-forge
dependencies:
  - pytorch-cpu>=2.10
  - pip:
      - --editable=.[models,deep]
