"""Stored formats of a deployment, with one frozen module for each version.

Signatures and fingerprints cover the field names, their order and the constants in these modules.
Never change a released module: add the next version. A document that a version does not redefine
keeps its earlier format. No field may have a type from outside this package and the standard
library, so that no other change of the code can alter a signed byte.
"""
