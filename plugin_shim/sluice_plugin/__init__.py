"""The HTCondor file-transfer plugin: ClassAds in, one call to the engine, ClassAds out."""

__version__ = "0.1.0"
