"""Package metadata comes from settings.ini, which nbdev reads too."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
inspect_requirements = settings["inspect_requirements"].split()
bitsandbytes_requirements = settings["bitsandbytes_requirements"].split()

setup(
    name=settings["lib_name"],
    version=settings["version"],
    description=settings["description"],
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author=settings["author"],
    keywords=settings["keywords"],
    license="Apache-2.0",
    python_requires=">=" + settings["min_python"],
    packages=find_packages(include=["blinding", "blinding.*"]),
    package_data={"blinding": ["assets/*", "assets/*/*"]},
    install_requires=settings["requirements"].split(),
    extras_require={
        "dev": settings["dev_requirements"].split() + inspect_requirements + bitsandbytes_requirements,
        "bitsandbytes": bitsandbytes_requirements,
        "inspect": inspect_requirements,
    },
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["blinding=blinding._modidx:d"],
    },
)
