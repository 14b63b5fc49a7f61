import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
# These lie at the top of a checkout, and inside the package once installed.
SHIPPED_FOLDERS = {"dstrain.ds_configs": "ds_configs", "dstrain.slurm": "slurm"}
CTRANSLATE2 = "ctranslate2>=4.9.5,<5"
TRANSFORMERS = "transformers>=5.17,<6"

setup(
    name="dstrain",
    version=re.search(r'__version__ = "(.+)"', (HERE / "dstrain/__init__.py").read_text())[1],
    description="Train, translate and score translation models with DeepSpeed",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.12",
    packages=[*find_packages(include=["dstrain", "dstrain.*"]), *SHIPPED_FOLDERS],
    package_dir=SHIPPED_FOLDERS,
    package_data={
        "dstrain": ["recipes/*.yaml", "study_files/*.yaml", "py.typed"],
        "dstrain.studies.report": ["page.html"],
        "dstrain.ds_configs": ["*.json"],
        "dstrain.slurm": ["*.sbatch"],
    },
    entry_points={"console_scripts": ["dstrain = dstrain.cli.main:main"]},
    install_requires=[
        # Exact: training/engine/deepspeed_private.py reads how this version partitions weights.
        "deepspeed==0.20.4",
        "filelock>=4.7",
        "hjson>=3.1",
        "jinja2>=3.1",
        "langcodes[data]>=3.5",
        "loky>=3.5",
        "matplotlib>=3.10",
        "mlflow>=3.19,<4",
        "mwparserfromhell>=0.7",
        "numpy>=1.26",
        "opencc>=1.4",
        "protobuf>=5",
        "psutil>=5.9",
        "pyarrow>=15",
        "pydantic>=2.7,<3",
        "pyyaml>=6",
        "regex>=2024.4",
        "requests>=2.31",
        "sacrebleu[ja]>=2.6,<3",
        "sacremoses>=0.2",
        "safetensors>=0.5",
        "sentencepiece>=0.2",
        "tabulate>=0.9",
        "torch>=2.11",
        "tqdm>=4.66",
        "webdataset>=1.0.2,<2",
    ],
    extras_require={
        "export": [CTRANSLATE2],
        "transformers": [TRANSFORMERS],
        "test": [
            CTRANSLATE2,
            TRANSFORMERS,
            "hypothesis",
            "import-linter",
            "pip",
            "playwright",
            "pytest",
            "pytest-xdist",
            "setuptools>=68",
            # A CPU build of torch comes without it, and the tests interpret the GPU's kernels.
            "triton",
            "wheel",
        ],
        "lint": [
            "mypy==2.5.0",
            "ruff==0.17.8",
            "types-psutil",
            "types-PyYAML",
            "types-regex",
            "types-requests",
            "types-tabulate",
            "types-tqdm",
        ],
    },
)
