"""The glTF, GLB, VRM and VRMA formats."""
