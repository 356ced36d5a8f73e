# From the project's folder: micromamba create -f environment.yml (or conda env create)
name: fictitious-faces
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - array-api-compat
  - charset-normalizer
  - click
  - filelock
  - ipykernel
  - ipywidgets
  - jinja2
  - joblib
  - jupyterlab
  - lazy-loader
  - matplotlib-base
  - natsort
  - nbformat
  - numba
  - numpy
  - openpyxl
  - pandas
  - papermill
  - pillow
  - platformdirs
  - pooch
  - pyarrow
  - pydantic
  - pyyaml
  - requests
  - scikit-learn
  - scipy
  - threadpoolctl
  - tqdm
  - pip:
      - glmstar; platform_machine != "aarch64" # glmnet, by its authors
      - huggingface-hub
      - onnx
      - onnxruntime
      - opencv-contrib-python-headless
      - pot<0.10 # POT, Python Optimal Transport
      - safetensors
      - tokenizers
      - --editable .
      # Only for train, generate, a GPU or another network: torch and transformers. docs/install.md says how.
